package main

import (
	"fmt"
	"net"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/plane/dashboard"
	"mesh.internal/onboarding/plane/kube"
)

func newDashboardCommand(flags *clusterFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use: "dashboard", Short: "Open a live web page of the fleet", Args: cobra.NoArgs,
		Long: "Open a live web page of the fleet. It is served on loopback until you press Ctrl-C, and has your own rights in the cluster. " +
			"Its address holds a secret, without which nobody can use it.",
		Example: "  onboarding-plane dashboard -n shop\n  onboarding-plane dashboard -A --port 8123 --no-browser",
	}
	flags.addNamespaces(cmd)
	flags.addPlaneAddress(cmd)
	port, noBrowser := cmd.Flags().Uint16("port", 0, "`port` on 127.0.0.1; by default a free one"),
		cmd.Flags().Bool("no-browser", false, "only print the address")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		all, err := flags.fleet()
		if err != nil {
			return err
		}
		config, err := flags.config()
		if err != nil {
			return err
		}
		socket, err := new(net.ListenConfig).Listen(cmd.Context(), "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(int(*port))))
		if err != nil {
			return fmt.Errorf("cannot serve the dashboard: %w; choose another --port", err)
		}
		all.Cluster = kube.NewWatchingClient(cmd.Context(), config, all.Cluster)
		page := dashboard.New(all, flags.scope(), socket)
		fmt.Fprintln(cmd.OutOrStdout(), page.URL())
		cmd.PrintErrln("Open that address, and keep it to yourself. Ctrl-C ends the dashboard.")
		if !*noBrowser {
			opened, err := page.OpenBrowser(cmd.Context())
			defer os.Remove(opened)
			if err != nil {
				cmd.PrintErrln("No browser was opened:", err)
			}
		}
		return page.Serve(cmd.Context())
	}
	return cmd
}
