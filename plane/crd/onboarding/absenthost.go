package onboarding

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mesh.internal/onboarding/plane/crd/registration"
)

// AbsentHost shows a team a host that is enrolled and has no registration. The plane
// writes it, in the host's namespace and under the host's name. Editing or deleting it changes nothing of the host.
// +kubebuilder:object:root=true
// +kubebuilder:printcolumn:name="Group",type=string,JSONPath=`.spec.group`
// +kubebuilder:printcolumn:name="Cause",type=string,JSONPath=`.spec.last.cause`
// +kubebuilder:printcolumn:name="Last Seen",type=date,JSONPath=`.spec.last.seen`
// +kubebuilder:printcolumn:name="Evicted",type=boolean,JSONPath=`.spec.evicted`
type AbsentHost struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec AbsentHostSpec `json:"spec"`
}

// AbsentHostList is a list of absent hosts.
// +kubebuilder:object:root=true
type AbsentHostList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []AbsentHost `json:"items"`
}

// AbsentHostSpec is a copy of a part of a host's enrollment, and of its last registration.
type AbsentHostSpec struct {
	// The name of the host's WorkloadGroup.
	Group      string                        `json:"group"`
	Identity   registration.Identity         `json:"identity"`
	Enrollment registration.EnrollmentStatus `json:"enrollment,omitempty,omitzero"`
	// Whether an operator has evicted the host.
	Evicted bool `json:"evicted,omitempty"`
	// Whether the host was removed because policy no longer admits it.
	Dismissed bool `json:"dismissed,omitempty"`
	// Whether the plane forgets the host soon after it goes.
	Ephemeral bool             `json:"ephemeral,omitempty"`
	Last      LastRegistration `json:"last,omitempty,omitzero"`
}

// LastRegistration is what a registration said when it went. It is empty if no replica saw that.
type LastRegistration struct {
	// Why the registration was removed: Stopped or HostLost.
	Cause AbsenceCause `json:"cause,omitempty"`
	// When the host was last seen.
	Seen metav1.Time `json:"seen,omitempty,omitzero"`
	// The host's last address.
	Address string `json:"address,omitempty"`
	// What the host called itself.
	Hostname string `json:"hostname,omitempty"`
	// The host's region/zone/subzone.
	Locality string `json:"locality,omitempty"`
	// The version of its agent.
	AgentVersion string `json:"agentVersion,omitempty"`
	// The labels that the host added to its group's.
	Labels map[string]string `json:"labels,omitempty"`
}

// AbsenceCause says why a registration went.
type AbsenceCause string

// The values of AbsenceCause.
const (
	// AbsenceStopped means that the agent took the host out, as at a shutdown.
	AbsenceStopped AbsenceCause = "Stopped"
	// AbsenceLost means that the host fell silent.
	AbsenceLost AbsenceCause = "HostLost"
)
