package main

import (
	"context"
	"errors"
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
	return newGroupCommand("rollout", "Follow and steer rollouts of sidecars and of agents", newRolloutStatusCommand(flags),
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
	kind := addKindFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name, err := flags.parseName(args[0], "NAME", flags.scope())
		if err != nil {
			return err
		}
		cluster, err := flags.client()
		if err != nil {
			return err
		}
		outcome, err := rollout.Give(cmd.Context(), cluster, *kind, name, order)
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), outcome)
		}
		return err
	}
	return cmd
}

// addKindFlag returns the kind that --kind chooses, which is empty for either.
func addKindFlag(cmd *cobra.Command) *onboarding.RolloutKind {
	kind := new(onboarding.RolloutKind)
	cmd.Flags().Func("kind", "`sidecar` or agent, if a rollout of each has the name", func(word string) error {
		*kind = map[string]onboarding.RolloutKind{"sidecar": onboarding.KindSidecarRollout, "agent": onboarding.KindAgentRollout}[word]
		if *kind == "" {
			return errors.New("it is not sidecar or agent")
		}
		return nil
	})
	return kind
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
	Namespace string                 `json:"namespace"`
	Name      string                 `json:"name"`
	Kind      onboarding.RolloutKind `json:"kind"`
	onboarding.RolloutStatus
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
	kind := addKindFlag(cmd)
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
			rollouts, err := listRollouts(cmd.Context(), all, *kind, name)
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
func listRollouts(ctx context.Context, all fleet.Fleet, kind onboarding.RolloutKind, name types.NamespacedName) (_ []listedRollout, err error) {
	var items []onboarding.Rollout
	unseen := func(item onboarding.Rollout) bool { return item.Progress().ObservedGeneration != item.GetGeneration() }
	deadline := time.Now().Add(verdictWait)
	for {
		if items, err = all.Rollouts(ctx, name.Namespace); err != nil {
			return nil, err
		}
		items = slices.DeleteFunc(items, func(item onboarding.Rollout) bool {
			return name.Name != "" && name.Name != item.GetName() || kind != "" && kind != item.RolloutKind()
		})
		if !slices.ContainsFunc(items, unseen) || time.Now().After(deadline) {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	rollouts := []listedRollout{}
	for _, item := range items {
		status := *item.Progress()
		if unseen(item) {
			status = onboarding.RolloutStatus{RolloutProgress: onboarding.RolloutProgress{
				Phase: onboarding.RolloutProgressing, Message: "the plane has yet to see the last change",
			}}
		}
		rollouts = append(rollouts, listedRollout{Namespace: item.GetNamespace(), Name: item.GetName(), Kind: item.RolloutKind(), RolloutStatus: status})
	}
	if name.Name != "" && len(rollouts) == 0 {
		return nil, fmt.Errorf("rollout %s does not exist; leave the name out to see those that do", name)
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
			rows = append(rows, []string{r.Namespace + "/" + r.Name, g.Name, rollout.Target(r.Kind, g.Version), string(g.Phase),
				fmt.Sprintf("%d/%d", g.Updated, g.Hosts), draining(g.Draining, g.DrainingConnections), g.Message})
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
