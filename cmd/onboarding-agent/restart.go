package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/agent"
	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/terminal"
)

func newRestartCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "restart", Short: "Replace the sidecar with a new one", Example: "  sudo onboarding-agent restart", Args: cobra.NoArgs,
		Long: "Replace the sidecar, when the group's disruption budget gives this host its turn. The new one starts beside the old, " +
			"which keeps its open connections. If the two cannot overlap, the host is withdrawn first, and its connections are cut. It returns once the new one is ready.",
	}
	timeout := cmd.Flags().Duration("timeout", 5*time.Minute, "longest wait; the restart is still made after it")
	cmd.RunE = withOptions(func(cmd *cobra.Command, options agent.Options) error {
		ctx, cancel := context.WithTimeoutCause(cmd.Context(), *timeout,
			errors.New("the restart has not been made yet, and the agent goes on with it; see `onboarding-agent status`"))
		defer cancel()
		var before *control.Status
		var shown []string
		status, err := options.Client().Give(ctx, control.Order{Verb: control.Restart}, func(status control.Status) bool {
			before = cmp.Or(before, &status)
			if note := status.Sidecar.SwapNote; note != "" && !slices.Contains(shown, note) {
				shown = append(shown, note)
				cmd.PrintErrln("onboarding-agent: warning:", terminal.EscapeLines(note))
			}
			return !status.Sidecar.Replacing && (status.SidecarReady || status.Sidecar.SwapProblem != "")
		})
		switch {
		case errors.Is(err, control.ErrNotRunning):
			return fmt.Errorf("%w; %s", err, startFix)
		case err != nil:
			return err
		case status.Sidecar.SwapProblem != "":
			return errors.New("the old sidecar stays: " + status.Sidecar.SwapProblem)
		case status.Sidecar.PID == before.Sidecar.PID:
			return errors.New("the agent was reloaded before the host's turn came; run this again")
		}
		fmt.Fprintln(cmd.OutOrStdout(), "Restarted.")
		return nil
	})
	return cmd
}
