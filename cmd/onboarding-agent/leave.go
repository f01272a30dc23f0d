package main

import (
	"errors"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/agent"
	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/service"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/terminal"
)

func newLeaveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "leave", Short: "Take the host out of the mesh, and remove its state", Example: "  sudo onboarding-agent leave", Args: cobra.NoArgs,
		Long: "Withdraw the host, drain its sidecar, undo the firewall rules and the hosts file, and delete its key. " +
			"The packaged service is disabled, and its token and onboarding config are deleted. It works with the daemon down.",
	}
	keep := cmd.Flags().Bool("keep-identity", false, "delete nothing, so that the host can return")
	cmd.RunE = withOptions(func(cmd *cobra.Command, options agent.Options) error {
		ctx, out := cmd.Context(), terminal.NewScreen(cmd.OutOrStdout())
		packaged := service.Installed() && options.Dir == state.DefaultDir
		if packaged && os.Geteuid() != 0 {
			return errors.New("leaving needs root; run it again with sudo")
		}
		cmd.PrintErrln("Withdrawing the host and draining its sidecar.")
		status, err := clientOf(options).Give(ctx, control.Order{Verb: control.Leave, KeepIdentity: *keep}, func(control.Status) bool { return true })
		down := errors.Is(err, control.ErrNotRunning)
		if packaged && (err == nil || down) {
			err = service.Disable(ctx)
		} else if down {
			err = nil
		}
		if err == nil && down {
			options.Systemd, options.Log = packaged, slog.New(slog.DiscardHandler)
			status, err = agent.Leave(ctx, options, *keep)
		}
		if err == nil && packaged && !*keep {
			err = errors.Join(service.Unconfigure(), options.Dir.RemoveLock())
		}
		if err != nil {
			return err
		}
		for _, warning := range status.Warnings {
			out.Field("Warning", warning)
		}
		out.Line("The host has left the mesh.", "")
		if *keep {
			out.Line("The plane keeps its enrollment. If the host will not return, remove that with `onboarding-plane forget`.", "")
		}
		return nil
	})
	return cmd
}
