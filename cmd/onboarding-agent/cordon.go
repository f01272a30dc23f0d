package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/agent"
	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/workload"
)

func holderFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("holder", "admin", "`name` of the cordon; uncordon lifts only the one of the same name")
}

// giveCordon has the daemon obey an order, or with none running stores it for the next.
func giveCordon(ctx context.Context, options agent.Options, order control.Order, done func(control.Status) bool) (holders []string, err error) {
	status, err := options.Client().Give(ctx, order, done)
	if !errors.Is(err, control.ErrNotRunning) {
		return status.Cordons, err
	}
	unlock, err := options.Dir.Lock()
	if err != nil {
		return nil, err
	}
	defer unlock()
	names, err := options.Dir.WorkloadNames()
	if options.Workload != "" && !slices.Contains(names, options.Workload) {
		return nil, cmp.Or(err, control.NoWorkload(options.Workload))
	} else if options.Workload != "" || len(names) == 0 {
		names = []string{options.Workload}
	}
	for _, name := range names {
		if holders, err = workload.SetCordon(options.Dir.Of(name), order); err != nil {
			break
		}
	}
	return holders, err
}

func newCordonCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "cordon", Short: "Take the host out of rotation", Example: "  sudo onboarding-agent cordon", Args: cobra.NoArgs,
		Long: "Take the host out of rotation until it is uncordoned, across reboots. It returns once callers have had time to hear of it. The sidecar keeps running.",
	}
	holder, timeout := holderFlag(cmd), cmd.Flags().Duration("timeout", time.Minute, "longest wait for the plane")
	cmd.RunE = withOptions(func(cmd *cobra.Command, options agent.Options) error {
		ctx, cancel := context.WithTimeoutCause(cmd.Context(), *timeout,
			errors.New("the cordon is stored, but the plane has not confirmed it, so the host may still get traffic; see `onboarding-agent status`"))
		defer cancel()
		holders, err := giveCordon(ctx, options, control.Order{Verb: control.Cordon, Holder: *holder}, func(status control.Status) bool {
			return status.OutOfRotation || !slices.Contains(status.Cordons, *holder)
		})
		if err == nil && !slices.Contains(holders, *holder) {
			err = errors.New("somebody lifted the cordon at once; set it again")
		}
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), "Cordoned.")
		}
		return err
	})
	return cmd
}

func newUncordonCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "uncordon", Short: "Lift a cordon that was set on this host", Example: "  sudo onboarding-agent uncordon", Args: cobra.NoArgs}
	holder := holderFlag(cmd)
	cmd.RunE = withOptions(func(cmd *cobra.Command, options agent.Options) error {
		holders, err := giveCordon(cmd.Context(), options, control.Order{Verb: control.Uncordon, Holder: *holder}, func(control.Status) bool { return true })
		switch {
		case err != nil:
		case len(holders) > 0:
			fmt.Fprintf(cmd.OutOrStdout(), "The host is still cordoned by %s.\n", strings.Join(holders, ", "))
		default:
			fmt.Fprintln(cmd.OutOrStdout(), "This host holds no cordon now. One that was set from the cluster stays until `onboarding-plane uncordon`.")
		}
		return err
	})
	return cmd
}
