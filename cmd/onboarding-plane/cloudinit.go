package main

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/plane/install"
	"mesh.internal/onboarding/plane/token"
)

func newCloudInitCommand(flags *clusterFlags) *cobra.Command {
	var wanted tokenFlags
	cmd := &cobra.Command{
		Use:     "cloud-init NAMESPACE/GROUP",
		Short:   "Print user data that takes a new VM into a group",
		Example: "  onboarding-plane cloud-init shop/ledger > user-data\n  onboarding-plane cloud-init shop/ledger --token --uses 20 > user-data",
		Args:    oneArgument,
	}
	byToken := cmd.Flags().Bool("token", false, "join by a new token, and not by cloud identity")
	wanted.addTo(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		group, err := parseName(args[0], "GROUP")
		if err != nil {
			return err
		}
		if !*byToken && slices.ContainsFunc([]string{"ttl", "uses", "allow-range"}, cmd.Flags().Changed) {
			return exitError{code: 2, err: errors.New("--ttl, --uses and --allow-range describe a token; add --token")}
		}
		terms, err := wanted.terms(group)
		if err != nil {
			return err
		}
		cluster, err := flags.client()
		if err != nil {
			return err
		}
		plane, err := planeOf(cmd.Context(), cluster, flags.planeNamespace, group)
		if err != nil {
			return err
		}
		host := install.Host{Endpoint: plane.Endpoint, TrustBundle: plane.TrustBundle, Namespace: group.Namespace, Group: group.Name}
		if *byToken {
			if _, host.Token, err = token.Create(cmd.Context(), cluster, plane, terms); err != nil {
				return err
			}
		}
		text, err := install.UserData(host)
		if err == nil {
			_, err = cmd.OutOrStdout().Write(text)
		}
		return err
	}
	return cmd
}
