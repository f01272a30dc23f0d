// Package rollout keeps every chosen change to a group's hosts within one
// disruption budget, halts a change that fails, and decides which version each host runs.
package rollout

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

// Plan is what a group's hosts should run, and the pace of a change.
type Plan struct {
	// Version is empty when each host keeps its own.
	Version string
	// Problem says why the rollout cannot go on.
	Problem string

	// rollout is empty for a group that has none.
	rollout            string
	proven             string
	attempt            int32
	canary             int
	maxUnavailable     intstr.IntOrString
	soak, readyTimeout time.Duration
	paused             bool
}

// PlanFor returns the plan of a group whose injector names an image.
func PlanFor(ctx context.Context, reader client.Reader, group *networkingv1.WorkloadGroup, image boot.Image) (Plan, error) {
	var all onboarding.SidecarRolloutList
	if err := reader.List(ctx, &all, client.InNamespace(group.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return Plan{}, err
	}
	rollout, _ := governing(onboarding.Rollouts(all.Items), group.Name).(*onboarding.SidecarRollout)
	return NewPlan(rollout, group, image), nil
}

// governing returns the oldest rollout that names a group, or nil.
func governing(all []onboarding.Rollout, group string) (oldest onboarding.Rollout) {
	for _, candidate := range all {
		if slices.Contains(candidate.Settings().Groups, group) && (oldest == nil ||
			cmp.Or(candidate.GetCreationTimestamp().Compare(oldest.GetCreationTimestamp().Time), cmp.Compare(candidate.GetName(), oldest.GetName())) < 0) {
			oldest = candidate
		}
	}
	return oldest
}

// shortSoak is for a change that no rollout sets the pace of.
const shortSoak = 5 * time.Second

func defaultPlan() Plan {
	return Plan{canary: 1, maxUnavailable: intstr.FromInt32(1), soak: shortSoak, readyTimeout: 2 * time.Minute}
}

// pacedBy returns the plan with the target and the pace that a rollout gives a group.
func (p Plan) pacedBy(rollout onboarding.Rollout, group string) Plan {
	spec := rollout.Settings()
	p.Version, p.attempt, p.paused = spec.Version, spec.Attempt, spec.Paused
	p.canary, p.maxUnavailable = max(1, int(spec.Canary)), ptr.Deref(spec.MaxUnavailable, p.maxUnavailable)
	p.rollout, p.proven = rollout.GetNamespace()+"/"+rollout.GetName(), groupStatus(rollout, group).ProvenVersion
	if spec.Soak != nil {
		p.soak = spec.Soak.Duration
	}
	if spec.ReadyTimeout != nil {
		p.readyTimeout = spec.ReadyTimeout.Duration
	}
	return p
}

// NewPlan returns the plan of a group, whose rollout may be nil.
func NewPlan(rollout *onboarding.SidecarRollout, group *networkingv1.WorkloadGroup, image boot.Image) Plan {
	plan := defaultPlan()
	plan.maxUnavailable = boot.MaxUnavailable(group)
	if rollout == nil {
		return plan
	}
	spec := rollout.Spec
	plan = plan.pacedBy(rollout, group.Name)
	if spec.FollowControlPlane {
		plan.Version = image.Version
		if plan.Version == "" {
			plan.Problem = "the injector of the group's revision names no version; set the rollout's version instead"
		}
	}
	// A version that the group already runs holds no edit back. Its hosts warn instead.
	if skew := Skew(plan.Version, image.Version); skew != "" && plan.Version != plan.proven && !spec.AllowVersionSkew {
		plan.Problem = skew + ", and Istio does not support that; choose another version, upgrade istiod first, or set allowVersionSkew"
	}
	return plan
}

func (p Plan) howToRetry() string {
	if p.Version != "" {
		return "correct it, or try again with `onboarding-plane rollout resume " + p.rollout + "`"
	}
	return "correct it, or try again by giving the WorkloadGroup's annotation " + boot.ApplyAnnotation + " a new value"
}

// groupStatus returns a group's part of the status of a rollout, which may be nil.
func groupStatus(rollout onboarding.Rollout, group string) onboarding.GroupRollout {
	if rollout != nil {
		for _, status := range rollout.Progress().Groups {
			if status.Name == group {
				return status
			}
		}
	}
	return onboarding.GroupRollout{Name: group}
}

// Release names the plan's target within a generation.
func (p Plan) Release() string {
	if p.Version == "" {
		return ""
	}
	return fmt.Sprintf("%s#%d", p.Version, p.attempt)
}

// Permit returns the terms on which a host may use its turn, or nil if the turn is none of the host's business.
func (p Plan) Permit(turn onboarding.Turn) *onboardingv1.Permit {
	switch turn.Kind {
	case onboarding.TurnGeneration:
		return &onboardingv1.Permit{
			Generation: turn.Change, ReadyTimeout: durationpb.New(p.readyTimeout),
			Soak: durationpb.New(p.soak), Unproven: turn.Unproven, OthersServe: turn.OthersServe,
			OverlapOnly: turn.OverlapOnly,
		}
	case onboarding.TurnOwnChange:
		return &onboardingv1.Permit{OwnChange: turn.Change, ReadyTimeout: durationpb.New(p.readyTimeout),
			Soak: durationpb.New(shortSoak), OverlapOnly: turn.OverlapOnly}
	default:
		return nil
	}
}

// Packages finds the sidecar of a version, or with no version the default for
// an image. It gives nil and no error if the plane has no default to offer.
type Packages func(image boot.Image, version, architecture string) (*onboardingv1.Package, error)

// Choice is the sidecar that one host should run.
type Choice struct {
	Package *onboardingv1.Package
	// Release is empty unless the package is the plan's target.
	Release string
	// Problem says why the host cannot have the package it should.
	Problem string
}

// Choose picks a host's sidecar. A host keeps its version unless a rollout or
// a new revision moves it. A new host gets the last proven one, or in a group with no history the target.
func (p Plan) Choose(packages Packages, image boot.Image, revision, architecture string, running *onboardingv1.SidecarState, hasHistory bool) Choice {
	var choice Choice
	isNew := running.GetGeneration() == ""
	if p.Version != "" && (!isNew || p.proven == p.Version || p.proven == "" && p.Problem == "" && !hasHistory) {
		target, err := packages(image, p.Version, architecture)
		if err == nil {
			return Choice{Package: target, Release: p.Release()}
		}
		choice.Problem = err.Error()
	}
	var err error
	switch {
	case isNew:
		choice.Package, err = packages(image, p.proven, architecture)
	case running.GetRevision() != revision:
		choice.Package, err = packages(image, "", architecture)
	// Any other version is only the host's claim, and asking for it would make the plane pull it.
	case running.GetVersion() != "" && (running.GetVersion() == image.Version || running.GetVersion() == p.proven):
		// The host has this version, so it does no harm if the plane has not.
		choice.Package, _ = packages(image, running.GetVersion(), architecture)
	}
	if err != nil {
		choice.Problem = cmp.Or(choice.Problem, err.Error())
	}
	return choice
}
