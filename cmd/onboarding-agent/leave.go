package main

import (
	"errors"
	"log/slog"
	"os"
	"strings"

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
			"The packaged service is disabled, and its token and onboarding config are deleted. It works with the daemon down. " +
			"With --workload, take one of several workloads away, and give its units back to the host's network.",
	}
	keep := cmd.Flags().Bool("keep-identity", false, "delete nothing, so that the host can return")
	restart := cmd.Flags().Bool("restart", false, "restart the running units of the workloads that leave, which have no network until then")
	cmd.RunE = withOptions(func(cmd *cobra.Command, options agent.Options) (err error) {
		packaged := service.Installed() && options.Dir == state.DefaultDir
		switch {
		case packaged && os.Geteuid() != 0:
			return errors.New("leaving needs root; run it again with sudo")
		case options.Workload != "" && *keep:
			return terminal.Usagef("--keep-identity is for the whole host; to take one workload out for a while, cordon it")
		}
		units := unitsInside(cmd.Context(), options)
		if options.Workload != "" {
			err = leaveWorkload(cmd, options)
		} else {
			err = leave(cmd, options, packaged, *keep)
		}
		switch {
		case err != nil || len(units) == 0:
		case *restart:
			err = service.RestartUnits(cmd.Context(), units)
		default:
			terminal.NewScreen(cmd.OutOrStdout()).Line("", "Its units have no network until you run `systemctl restart "+strings.Join(units, " ")+"`.")
		}
		return err
	})
	return aboutWorkload(cmd)
}

func leave(cmd *cobra.Command, options agent.Options, packaged, keep bool) error {
	ctx, out := cmd.Context(), terminal.NewScreen(cmd.OutOrStdout())
	cmd.PrintErrln("Withdrawing the host and draining its sidecar.")
	status, err := options.Client().Give(ctx, control.Order{Verb: control.Leave, KeepIdentity: keep}, func(control.Status) bool { return true })
	down := errors.Is(err, control.ErrNotRunning)
	if packaged && (err == nil || down) {
		err = service.Disable(ctx)
	} else if down {
		err = nil
	}
	if err == nil && down {
		options.Systemd, options.Log = packaged, slog.New(slog.DiscardHandler)
		status, err = agent.Leave(ctx, options, keep)
	}
	if err == nil && packaged && !keep {
		err = errors.Join(service.Unconfigure(), options.Dir.RemoveLock())
	}
	if err != nil {
		return err
	}
	for _, warning := range status.Warnings {
		out.Field("Warning", warning)
	}
	out.Line("The host has left the mesh.", "")
	if keep {
		out.Line("The plane keeps its enrollment. If the host will not return, remove that with `onboarding-plane forget`.", "")
	}
	return nil
}
