package onboarding

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// RolloutKind is the Kubernetes kind of a rollout.
type RolloutKind string

// The values of RolloutKind.
const (
	KindSidecarRollout RolloutKind = "SidecarRollout"
	KindAgentRollout   RolloutKind = "AgentRollout"
)

// RolloutStatus is the status of either kind of rollout.
type RolloutStatus = SidecarRolloutStatus

// Rollout is a SidecarRollout or an AgentRollout.
// +kubebuilder:object:generate=false
type Rollout interface {
	metav1.Object
	runtime.Object
	RolloutKind() RolloutKind
	// Settings returns the spec in the form of a sidecar rollout's, which has every field of an agent rollout's.
	Settings() SidecarRolloutSpec
	// Steer takes the target, the pause and the attempt from such settings.
	Steer(settings SidecarRolloutSpec)
	// Progress points to the status.
	Progress() *RolloutStatus
}

// RolloutKind implements Rollout.
func (*SidecarRollout) RolloutKind() RolloutKind { return KindSidecarRollout }

// Settings implements Rollout.
func (r *SidecarRollout) Settings() SidecarRolloutSpec { return r.Spec }

// Steer implements Rollout.
func (r *SidecarRollout) Steer(settings SidecarRolloutSpec) {
	r.Spec.Version, r.Spec.FollowControlPlane, r.Spec.Paused, r.Spec.Attempt = settings.Version, settings.FollowControlPlane, settings.Paused, settings.Attempt
}

// Progress implements Rollout.
func (r *SidecarRollout) Progress() *RolloutStatus { return &r.Status }

// RolloutKind implements Rollout.
func (*AgentRollout) RolloutKind() RolloutKind { return KindAgentRollout }

// Settings implements Rollout.
func (r *AgentRollout) Settings() SidecarRolloutSpec {
	spec := r.Spec
	return SidecarRolloutSpec{
		Groups: spec.Groups, Version: spec.Version, Canary: spec.Canary, MaxUnavailable: spec.MaxUnavailable,
		Soak: spec.Soak, ReadyTimeout: spec.ReadyTimeout, Paused: spec.Paused, Attempt: spec.Attempt,
	}
}

// Steer implements Rollout.
func (r *AgentRollout) Steer(settings SidecarRolloutSpec) {
	r.Spec.Version, r.Spec.Paused, r.Spec.Attempt = settings.Version, settings.Paused, settings.Attempt
}

// Progress implements Rollout.
func (r *AgentRollout) Progress() *RolloutStatus { return &r.Status }

// Rollouts returns the items of a list of either kind.
func Rollouts[T any, P interface {
	*T
	Rollout
}](items []T) (all []Rollout) {
	for i := range items {
		all = append(all, P(&items[i]))
	}
	return all
}
