package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/rollout"
)

func newRolloutCommand(flags *clusterFlags) *cobra.Command {
	order := func(name, short string, give rollout.Order) *cobra.Command {
		return &cobra.Command{
			Use: name + " NAMESPACE/NAME", Short: short, Args: oneArgument,
			Example: "  onboarding-plane rollout " + name + " shop/sidecars",
			RunE: func(cmd *cobra.Command, args []string) error {
				name, err := parseName(args[0], "NAME")
				if err != nil {
					return err
				}
				cluster, err := flags.client()
				if err != nil {
					return err
				}
				changed, err := rollout.Give(cmd.Context(), cluster, name, give)
				if err != nil {
					return err
				}
				doing := "is moving"
				if changed.Spec.Paused {
					doing = "is paused on its way"
				}
				fmt.Fprintf(cmd.OutOrStdout(), "%s %s to %s.\n", name, doing, cmp.Or(changed.Spec.Version, "the control plane's version"))
				return nil
			},
		}
	}
	return newGroupCommand("rollout", "Follow and steer sidecar rollouts", newRolloutStatusCommand(flags),
		order("pause", "Let no more hosts start to switch", rollout.Pause),
		order("resume", "End a pause, or try a halted rollout again", rollout.Resume),
		order("undo", "Return to the version before", rollout.Undo))
}

// listedRollout is an item of `rollout status --json`.
type listedRollout struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	onboarding.SidecarRolloutStatus
}

func newRolloutStatusCommand(flags *clusterFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "status [NAMESPACE/NAME]",
		Short:   "Show the progress of one rollout, or of all",
		Long:    "Show the progress of one rollout, or of all. Exits with 1 if one is halted or blocked.",
		Example: "  onboarding-plane rollout status shop/sidecars --watch",
		Args:    cobra.MaximumNArgs(1),
	}
	asJSON, watching := jsonFlag(cmd), cmd.Flags().BoolP("watch", "w", false, "follow until each is complete or halted")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var name types.NamespacedName
		if len(args) > 0 {
			if name, err = parseName(args[0], "NAME"); err != nil {
				return err
			}
		}
		cluster, err := flags.client()
		if err != nil {
			return err
		}
		return watch(cmd.Context(), cmd.OutOrStdout(), func(out io.Writer) (bool, error) {
			rollouts, err := listRollouts(cmd.Context(), cluster, name)
			if err != nil {
				return true, err
			}
			if *asJSON {
				err = printJSON(out, rollouts)
			} else {
				err = printRollouts(out, rollouts)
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
func listRollouts(ctx context.Context, cluster client.Reader, name types.NamespacedName) ([]listedRollout, error) {
	var all onboarding.SidecarRolloutList
	unseen := func(item onboarding.SidecarRollout) bool { return item.Status.ObservedGeneration != item.Generation }
	for deadline := time.Now().Add(verdictWait); ; time.Sleep(100 * time.Millisecond) {
		if err := cluster.List(ctx, &all, client.InNamespace(name.Namespace)); err != nil {
			return nil, fmt.Errorf("cannot list the rollouts: %w", err)
		}
		all.Items = slices.DeleteFunc(all.Items, func(item onboarding.SidecarRollout) bool { return name.Name != "" && name.Name != item.Name })
		if !slices.ContainsFunc(all.Items, unseen) || time.Now().After(deadline) {
			break
		}
	}
	rollouts := []listedRollout{}
	for _, item := range all.Items {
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

func printRollouts(out io.Writer, rollouts []listedRollout) error {
	if len(rollouts) == 0 {
		fmt.Fprintln(out, "There are no rollouts, so each host keeps its version.")
		return nil
	}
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
	return printTable(out, rows)
}

// draining is empty if no sidecar drains.
func draining(sidecars int32, connections int64) string {
	if sidecars == 0 {
		return ""
	}
	return fmt.Sprintf("%d (%d connections)", sidecars, connections)
}
