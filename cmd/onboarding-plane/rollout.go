package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/fleet"
	"mesh.internal/onboarding/plane/rollout"
	"mesh.internal/onboarding/terminal"
)

func newRolloutCommand(flags *clusterFlags) *cobra.Command {
	return newGroupCommand("rollout", "Follow and steer sidecar rollouts", newRolloutStatusCommand(flags),
		newRolloutOrderCommand(flags, rollout.Pause(), "Let no more hosts start to switch"),
		newRolloutOrderCommand(flags, rollout.Resume(), "End a pause, or try a halted rollout again"),
		newRolloutOrderCommand(flags, rollout.Undo(), "Return to the version before"), newRolloutRestartCommand(flags))
}

func newRolloutOrderCommand(flags *clusterFlags, order rollout.Order, short string) *cobra.Command {
	cmd := &cobra.Command{
		Use: order.Name + " [NAMESPACE/]NAME", Short: short, Args: oneArgument, ValidArgsFunction: onlyFirst(flags.completeNames(rolloutNames)),
		Example: "  onboarding-plane rollout " + order.Name + " shop/sidecars",
	}
	flags.addNamespace(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name, err := flags.parseName(args[0], "NAME", flags.scope())
		if err != nil {
			return err
		}
		cluster, err := flags.client()
		if err != nil {
			return err
		}
		outcome, err := rollout.Give(cmd.Context(), cluster, name, order)
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), outcome)
		}
		return err
	}
	return cmd
}

// newRolloutRestartCommand is `restart --group`, where a user of kubectl looks for it.
func newRolloutRestartCommand(flags *clusterFlags) *cobra.Command {
	cmd := newRestartCommand(flags)
	cmd.Use, cmd.Short, cmd.Example = "restart [NAMESPACE/]GROUP", "Replace the sidecars of a group, in turn", "  onboarding-plane rollout restart shop/ledger"
	cmd.Args, cmd.ValidArgsFunction, cmd.Flag("group").Hidden = oneArgument, onlyFirst(flags.completeNames(groupNames)), true
	restart := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := cmd.Flags().Set("group", args[0]); err != nil {
			return err
		}
		return restart(cmd, nil)
	}
	return cmd
}

// listedRollout is an item of `rollout status --json`.
type listedRollout struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	onboarding.SidecarRolloutStatus
}

func newRolloutStatusCommand(flags *clusterFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "status [[NAMESPACE/]NAME]",
		Short:   "Show the progress of one rollout, or of all",
		Long:    "Show the progress of one rollout, or of all. Exits with 1 if one is halted or blocked.",
		Example: "  onboarding-plane rollout status shop/sidecars --watch",
		Args:    cobra.MaximumNArgs(1),
	}
	format, watching := outputFlags(cmd, formatWide, formatName), cmd.Flags().BoolP("watch", "w", false, "follow until each is complete or halted")
	flags.addNamespaces(cmd)
	cmd.ValidArgsFunction = onlyFirst(flags.completeNames(rolloutNames))
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		name := types.NamespacedName{Namespace: flags.wideScope()}
		if len(args) > 0 {
			if name, err = flags.parseName(args[0], "NAME", flags.scope()); err != nil {
				return err
			}
		}
		all, err := flags.fleet()
		if err != nil {
			return err
		}
		return watch(cmd.Context(), cmd.OutOrStdout(), func(s terminal.Screen) (bool, error) {
			rollouts, err := listRollouts(cmd.Context(), all, name)
			switch {
			case err != nil:
				return true, err
			case format.isData():
				err = printData(format, s, rollouts)
			case len(rollouts) == 0 && format.format != formatName:
				s.Line("", "There are no rollouts, so each host keeps its version.")
			default:
				format.printList(s, rolloutRows(rollouts))
			}
			some := func(phases ...onboarding.RolloutPhase) bool {
				return slices.ContainsFunc(rollouts, func(r listedRollout) bool { return slices.Contains(phases, r.Phase) })
			}
			last := !*watching || !some(onboarding.RolloutProgressing, onboarding.RolloutPaused, onboarding.RolloutBlocked)
			if last && err == nil && some(onboarding.RolloutHalted, onboarding.RolloutBlocked) {
				err = exitError{code: 1}
			}
			return last, err
		})
	}
	return cmd
}

// verdictWait is how long a status waits for the plane to see an edit.
const verdictWait = 3 * time.Second

// listRollouts returns the rollout of a name, or all for the zero name.
func listRollouts(ctx context.Context, all fleet.Fleet, name types.NamespacedName) (_ []listedRollout, err error) {
	var items []onboarding.SidecarRollout
	unseen := func(item onboarding.SidecarRollout) bool { return item.Status.ObservedGeneration != item.Generation }
	for deadline := time.Now().Add(verdictWait); ; time.Sleep(100 * time.Millisecond) {
		if items, err = all.Rollouts(ctx, name.Namespace); err != nil {
			return nil, err
		}
		items = slices.DeleteFunc(items, func(item onboarding.SidecarRollout) bool { return name.Name != "" && name.Name != item.Name })
		if !slices.ContainsFunc(items, unseen) || time.Now().After(deadline) {
			break
		}
	}
	rollouts := []listedRollout{}
	for _, item := range items {
		if unseen(item) {
			item.Status = onboarding.SidecarRolloutStatus{RolloutProgress: onboarding.RolloutProgress{
				Phase: onboarding.RolloutProgressing, Message: "the plane has yet to see the last change",
			}}
		}
		rollouts = append(rollouts, listedRollout{Namespace: item.Namespace, Name: item.Name, SidecarRolloutStatus: item.Status})
	}
	if name.Name != "" && len(rollouts) == 0 {
		return nil, fmt.Errorf("SidecarRollout %s does not exist; leave the name out to see those that do", name)
	}
	return rollouts, nil
}

func rolloutRows(rollouts []listedRollout) [][]string {
	rows := [][]string{{"ROLLOUT", "GROUP", "VERSION", "PHASE", "UPDATED", "DRAINING", "MESSAGE"}}
	for _, r := range rollouts {
		groups := r.Groups
		if len(groups) == 0 {
			groups = []onboarding.GroupRollout{{RolloutProgress: r.RolloutProgress}}
		}
		for _, g := range groups {
			rows = append(rows, []string{r.Namespace + "/" + r.Name, g.Name, g.Version, string(g.Phase), fmt.Sprintf("%d/%d", g.Updated, g.Hosts), draining(g.Draining, g.DrainingConnections), g.Message})
		}
	}
	return rows
}

// draining is empty if no sidecar drains.
func draining(sidecars int32, connections int64) string {
	if sidecars == 0 {
		return ""
	}
	return fmt.Sprintf("%d (%d connections)", sidecars, connections)
}
