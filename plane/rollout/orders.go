package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
	edit func(onboarding.Rollout, *onboarding.SidecarRolloutSpec) error
}

// Pause lets no more hosts start to switch.
func Pause() Order { return Order{"pause", pause} }

// Resume ends a pause, and has the hosts of a halted rollout try again.
func Resume() Order { return Order{"resume", resume} }

// Undo makes the version before the target the new target.
func Undo() Order { return Order{"undo", undo} }

// Give applies an order to the rollout of a name, and says in a sentence what that now does. The kind may be empty unless both have that name.
func Give(ctx context.Context, cluster client.Client, kind onboarding.RolloutKind, name types.NamespacedName, order Order) (outcome string, err error) {
	rollout, err := find(ctx, cluster, kind, name)
	if err != nil {
		return "", err
	}
	settings := rollout.Settings()
	if err := order.edit(rollout, &settings); err != nil {
		return "", err
	}
	stamp := audit.Stamp{Action: "rollout-" + order.Name}
	if err := stamp.Patch(ctx, cluster, rollout, func() error { rollout.Steer(settings); return nil }); err != nil {
		return "", kube.Explain(err, name.Namespace)
	}
	doing := "is moving"
	if settings.Paused {
		doing = "is paused on its way"
	}
	return fmt.Sprintf("%s %s to %s.", name, doing, Target(rollout.RolloutKind(), cmp.Or(settings.Version, "the control plane's version"))), nil
}

// Target names the version of a kind of rollout for an operator.
func Target(kind onboarding.RolloutKind, version string) string {
	if kind == onboarding.KindAgentRollout && version != "" {
		return "agent " + version
	}
	return version
}

func find(ctx context.Context, cluster client.Reader, kind onboarding.RolloutKind, name types.NamespacedName) (onboarding.Rollout, error) {
	var found []onboarding.Rollout
	var failure error
	for _, rollout := range []onboarding.Rollout{new(onboarding.SidecarRollout), new(onboarding.AgentRollout)} {
		if kind != "" && kind != rollout.RolloutKind() {
			continue
		}
		switch err := cluster.Get(ctx, name, rollout); {
		case err == nil:
			found = append(found, rollout)
		case apierrors.IsNotFound(err) || kube.LacksKind(err):
			failure = cmp.Or(failure, err)
		default:
			return nil, fmt.Errorf("cannot read rollout %s: %w", name, kube.Explain(err, name.Namespace))
		}
	}
	switch len(found) {
	case 0:
		return nil, fmt.Errorf("cannot read rollout %s (see `onboarding-plane rollout status`): %w", name, kube.Explain(failure, name.Namespace))
	case 1:
		return found[0], nil
	}
	return nil, fmt.Errorf("%s is both a SidecarRollout and an AgentRollout; add --kind sidecar or --kind agent", name)
}

func pause(_ onboarding.Rollout, settings *onboarding.SidecarRolloutSpec) error {
	settings.Paused = true
	return nil
}

func resume(rollout onboarding.Rollout, settings *onboarding.SidecarRolloutSpec) error {
	settings.Paused = false
	if rollout.Progress().Phase == onboarding.RolloutHalted {
		settings.Attempt++
	}
	return nil
}

func undo(rollout onboarding.Rollout, settings *onboarding.SidecarRolloutSpec) error {
	var previous []string
	for _, group := range rollout.Progress().Groups {
		if group.PreviousVersion != "" && !slices.Contains(previous, group.PreviousVersion) {
			previous = append(previous, group.PreviousVersion)
		}
	}
	switch {
	case rollout.Progress().ObservedGeneration != rollout.GetGeneration():
		return errors.New("the plane has yet to see the rollout's last change; try again in a moment")
	case len(previous) == 0:
		return errors.New("the rollout's groups have run no other version; set spec.version to the one you want")
	case len(previous) > 1:
		return fmt.Errorf("the rollout's groups came from different versions, %q; give each a rollout of its own", previous)
	}
	settings.Version, settings.FollowControlPlane, settings.Paused = previous[0], false, false
	return nil
}
