package onboarding

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// AgentRollout says which version of the agent the groups of its namespace should run, and how fast to get there.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Version",type=string,JSONPath=`.spec.version`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Updated",type=integer,JSONPath=`.status.updated`
// +kubebuilder:printcolumn:name="Hosts",type=integer,JSONPath=`.status.hosts`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.message`
type AgentRollout struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   AgentRolloutSpec `json:"spec"`
	Status RolloutStatus    `json:"status,omitempty,omitzero"`
}

// AgentRolloutList is a list of agent rollouts.
// +kubebuilder:object:root=true
type AgentRolloutList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []AgentRollout `json:"items"`
}

// AgentRolloutSpec is a target and a pace.
type AgentRolloutSpec struct {
	// The names of the WorkloadGroups.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +listType=set
	Groups []string `json:"groups"`
	// The release, such as 1.2.3 or v1.2.3-rc1.
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="self.matches('^v?[0-9][0-9A-Za-z.+~-]*$')",message="must be the version of a release, such as 1.2.3"
	Version string `json:"version"`
	// How many hosts of each group must pass their soak before the rest start.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=1
	Canary int32 `json:"canary,omitempty"`
	// How many hosts of each group, or what share such as 10%, may be changing at once.
	// +kubebuilder:default=1
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 : self.matches('^(100|[1-9][0-9]?)%$')",message="must be at least 1, or a share from 1% to 100%"
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`
	// How long a new agent must run without a crash to count.
	// +kubebuilder:default="1m"
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s') && duration(self) <= duration('24h')",message="must be a duration such as 30s, of up to 24h"
	Soak *metav1.Duration `json:"soak,omitempty"`
	// How long a new agent may take to connect to the plane, and to serve if the old one did.
	// +kubebuilder:default="2m"
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1s') && duration(self) <= duration('30m')",message="must be a duration from 1s to 30m"
	ReadyTimeout *metav1.Duration `json:"readyTimeout,omitempty"`
	// While paused, no more hosts start to update.
	Paused bool `json:"paused,omitempty"`
	// Raise this to have hosts try again what they rolled back.
	// +kubebuilder:validation:Minimum=0
	Attempt int32 `json:"attempt,omitempty"`
}
