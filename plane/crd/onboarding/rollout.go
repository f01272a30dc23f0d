package onboarding

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// SidecarRollout says which sidecar version groups of its namespace should
// run, and how fast to get there.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Updated",type=integer,JSONPath=`.status.updated`
// +kubebuilder:printcolumn:name="Hosts",type=integer,JSONPath=`.status.hosts`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.message`
type SidecarRollout struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   SidecarRolloutSpec   `json:"spec"`
	Status SidecarRolloutStatus `json:"status,omitempty,omitzero"`
}

// SidecarRolloutList is a list of rollouts.
// +kubebuilder:object:root=true
type SidecarRolloutList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []SidecarRollout `json:"items"`
}

// SidecarRolloutSpec is a target and a pace.
// +kubebuilder:validation:XValidation:rule="has(self.version) != (has(self.followControlPlane) && self.followControlPlane)",message="set either version or followControlPlane"
type SidecarRolloutSpec struct {
	// The names of the WorkloadGroups.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +listType=set
	Groups []string `json:"groups"`
	// The sidecar version to run. Set this or followControlPlane.
	// +kubebuilder:validation:Pattern=`^[0-9A-Za-z][0-9A-Za-z.+~_-]{0,127}$`
	Version string `json:"version,omitempty"`
	// Run the version that the injector of each group's revision names.
	FollowControlPlane bool `json:"followControlPlane,omitempty"`
	// How many hosts of each group must be healthy for the soak time before the rest start.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=1
	Canary int32 `json:"canary,omitempty"`
	// The disruption budget: how many hosts of each group, or what share such as 10%, may be out of rotation when another starts a change.
	// +kubebuilder:default=1
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 : self.matches('^(100|[1-9][0-9]?)%$')",message="must be at least 1, or a share from 1% to 100%"
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`
	// How long a host must stay healthy on the new sidecar to count as updated.
	// +kubebuilder:default="1m"
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration such as 30s"
	Soak *metav1.Duration `json:"soak,omitempty"`
	// How long a host may take to become healthy on the new sidecar.
	// +kubebuilder:default="2m"
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1s')",message="must be a duration of 1s or more"
	ReadyTimeout *metav1.Duration `json:"readyTimeout,omitempty"`
	// While paused, no more hosts start to switch.
	Paused bool `json:"paused,omitempty"`
	// Roll out a version that is ahead of the control plane, or more than one minor version behind it, which Istio does not support.
	AllowVersionSkew bool `json:"allowVersionSkew,omitempty"`
	// Raise this to have hosts try again what they rolled back.
	// +kubebuilder:validation:Minimum=0
	Attempt int32 `json:"attempt,omitempty"`
}

// RolloutPhase is the verdict on a rollout.
type RolloutPhase string

// The values of RolloutPhase, from the best to the worst.
const (
	RolloutComplete    RolloutPhase = "Complete"
	RolloutProgressing RolloutPhase = "Progressing"
	RolloutPaused      RolloutPhase = "Paused"
	// RolloutBlocked means that it cannot go on, and has disturbed no host.
	RolloutBlocked RolloutPhase = "Blocked"
	// RolloutHalted means that a host undid the change, or was lost with it.
	RolloutHalted RolloutPhase = "Halted"
)

// SidecarRolloutStatus is a rollout's progress: that of its worst group, and of each.
type SidecarRolloutStatus struct {
	// The metadata.generation that this status describes.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	RolloutProgress    `json:",inline"`
	// The progress of each group.
	// +listType=map
	// +listMapKey=name
	Groups []GroupRollout `json:"groups,omitempty"`
}

// RolloutProgress counts hosts.
type RolloutProgress struct {
	// Complete, Progressing, Paused, Blocked or Halted.
	Phase RolloutPhase `json:"phase,omitempty"`
	// What the rollout waits for, or why it has stopped.
	Message string `json:"message,omitempty"`
	// How many hosts there are to update.
	// +optional
	Hosts int32 `json:"hosts"`
	// The hosts that have passed their soak.
	// +optional
	Updated int32 `json:"updated"`
	// The hosts that take no updates of their agent, which the other counts leave out.
	Skipped int32 `json:"skipped,omitempty"`
	// How many replaced sidecars still run.
	Draining int32 `json:"draining,omitempty"`
	// About how many connections the replaced sidecars hold.
	DrainingConnections int64 `json:"drainingConnections,omitempty"`
}

// GroupRollout is the progress of one group.
type GroupRollout struct {
	// The name of the WorkloadGroup.
	Name            string `json:"name"`
	RolloutProgress `json:",inline"`
	// The version that is being rolled out.
	Version string `json:"version,omitempty"`
	// The version that new hosts get.
	ProvenVersion string `json:"provenVersion,omitempty"`
	// The version to which an undo returns.
	PreviousVersion string `json:"previousVersion,omitempty"`
}
