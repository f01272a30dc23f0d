package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/crd/onboarding"
)

// Order is an operator's change to a rollout.
type Order func(*onboarding.SidecarRollout) error

// Give applies an order to the rollout of a name, and returns the result.
func Give(ctx context.Context, cluster client.Client, name types.NamespacedName, order Order) (*onboarding.SidecarRollout, error) {
	rollout := new(onboarding.SidecarRollout)
	if err := cluster.Get(ctx, name, rollout); err != nil {
		return nil, fmt.Errorf("cannot read rollout %s (see `onboarding-plane rollout status`): %w", name, err)
	}
	before := client.MergeFrom(rollout.DeepCopy())
	if err := order(rollout); err != nil {
		return nil, err
	}
	return rollout, cluster.Patch(ctx, rollout, before)
}

// Pause lets no more hosts start to switch.
func Pause(rollout *onboarding.SidecarRollout) error {
	rollout.Spec.Paused = true
	return nil
}

// Resume ends a pause, and has the hosts of a halted rollout try again.
func Resume(rollout *onboarding.SidecarRollout) error {
	rollout.Spec.Paused = false
	if rollout.Status.Phase == onboarding.RolloutHalted {
		rollout.Spec.Attempt++
	}
	return nil
}

// Undo makes the version before the target the new target.
func Undo(rollout *onboarding.SidecarRollout) error {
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
