package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/audit"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/kube"
)

// Order is an operator's change to a rollout.
type Order struct {
	// Name is its word in commands and in the audit log.
	Name string
	edit func(*onboarding.SidecarRollout) error
}

// Pause lets no more hosts start to switch.
func Pause() Order { return Order{"pause", pause} }

// Resume ends a pause, and has the hosts of a halted rollout try again.
func Resume() Order { return Order{"resume", resume} }

// Undo makes the version before the target the new target.
func Undo() Order { return Order{"undo", undo} }

// Give applies an order to the rollout of a name, and says in a sentence what that now does.
func Give(ctx context.Context, cluster client.Client, name types.NamespacedName, order Order) (outcome string, err error) {
	rollout := new(onboarding.SidecarRollout)
	if err := cluster.Get(ctx, name, rollout); err != nil {
		return "", fmt.Errorf("cannot read rollout %s (see `onboarding-plane rollout status`): %w", name, kube.Explain(err, name.Namespace))
	}
	stamp := audit.Stamp{Action: "rollout-" + order.Name}
	if err := stamp.Patch(ctx, cluster, rollout, func() error { return order.edit(rollout) }); err != nil {
		return "", kube.Explain(err, name.Namespace)
	}
	doing := "is moving"
	if rollout.Spec.Paused {
		doing = "is paused on its way"
	}
	return fmt.Sprintf("%s %s to %s.", name, doing, cmp.Or(rollout.Spec.Version, "the control plane's version")), nil
}

func pause(rollout *onboarding.SidecarRollout) error {
	rollout.Spec.Paused = true
	return nil
}

func resume(rollout *onboarding.SidecarRollout) error {
	rollout.Spec.Paused = false
	if rollout.Status.Phase == onboarding.RolloutHalted {
		rollout.Spec.Attempt++
	}
	return nil
}

func undo(rollout *onboarding.SidecarRollout) error {
	var previous []string
	for _, group := range rollout.Status.Groups {
		if group.PreviousVersion != "" && !slices.Contains(previous, group.PreviousVersion) {
			previous = append(previous, group.PreviousVersion)
		}
	}
	switch {
	case rollout.Status.ObservedGeneration != rollout.Generation:
		return errors.New("the plane has yet to see the rollout's last change; try again in a moment")
	case len(previous) == 0:
		return errors.New("the rollout's groups have run no other version; set spec.version to the one you want")
	case len(previous) > 1:
		return fmt.Errorf("the rollout's groups came from different versions, %q; give each a rollout of its own", previous)
	}
	rollout.Spec.Version, rollout.Spec.FollowControlPlane, rollout.Spec.Paused = previous[0], false, false
	return nil
}
