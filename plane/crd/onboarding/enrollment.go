package onboarding

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mesh.internal/onboarding/plane/crd/registration"
)

// Enrollment binds a host to its key. It lives in the plane's namespace and
// outlives the registration and the group. It has no status, so that a backup
// restores all of it.
// +kubebuilder:object:root=true
// +kubebuilder:printcolumn:name="Host Namespace",type=string,JSONPath=`.spec.namespace`
// +kubebuilder:printcolumn:name="Host",type=string,JSONPath=`.spec.host`
// +kubebuilder:printcolumn:name="Cordoned",type=boolean,JSONPath=`.spec.cordoned`
// +kubebuilder:printcolumn:name="Evicted",type=boolean,JSONPath=`.spec.evicted`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Enrollment struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec EnrollmentSpec `json:"spec"`
}

// EnrollmentList is a list of enrollments.
// +kubebuilder:object:root=true
type EnrollmentList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Enrollment `json:"items"`
}

// EnrollmentSpec is all that the plane remembers of a host.
type EnrollmentSpec struct {
	// The host's Ed25519 public key.
	PublicKey []byte                `json:"publicKey"`
	Identity  registration.Identity `json:"identity"`
	// The namespace of the host's WorkloadGroup.
	Namespace string `json:"namespace"`
	// The name of the host's WorkloadGroup.
	Group string `json:"group"`
	// The name of the host's registration.
	Host string `json:"host"`
	// Set if this is one of several workloads of a machine, which share its key and its address.
	Workload string `json:"workload,omitempty"`
	// What the cloud last said of the host.
	Cloud *CloudFacts `json:"cloud,omitempty"`
	// Whatever the cloud says of the host counts at once. A host that an earlier release enrolled gets this at its first look-up that policy accepts.
	FollowsCloud bool `json:"followsCloud,omitempty"`
	// For a host without followsCloud: what the cloud now says of it, if policy would remove it for that. It does not count against the host
	// while that stays registered.
	Corrected *CorrectedFacts `json:"corrected,omitempty"`
	// Set while the cloud's API cannot be asked about the host, whose facts may then be out of date.
	LookUpFailure *LookUpFailure `json:"lookUpFailure,omitempty"`
	// A cordoned host gets no traffic.
	Cordoned bool `json:"cordoned,omitempty"`
	// The host is one of several to be cordoned, and waits for its turn within the group's disruption budget.
	CordonQueued bool `json:"cordonQueued,omitempty"`
	// The host is an ECS task or came by an ephemeral token, so this goes soon after the host does.
	Ephemeral bool `json:"ephemeral,omitempty"`
	// An evicted host is removed and cannot return.
	Evicted bool `json:"evicted,omitempty"`
	// The workload was evicted with all the others of its machine, on which no new one can join.
	WholeHostEvicted bool `json:"wholeHostEvicted,omitempty"`
	// The labels that were set from the cluster, and the host's own that were removed from there.
	ClusterLabels registration.ClusterLabels `json:"clusterLabels,omitempty,omitzero"`
	// The id of the last restart of the sidecar that an operator asked for.
	Restart string `json:"restart,omitempty"`
	// When the host's registration was found to be gone.
	AbsentSince *metav1.Time `json:"absentSince,omitempty"`
	// When policy stopped admitting the host.
	UnadmittedSince *metav1.Time `json:"unadmittedSince,omitempty"`
	// The host was removed because policy no longer admits it and its grace period has ended. It may return if policy admits it again.
	Dismissed bool `json:"dismissed,omitempty"`
	// The revision and service account that the host may keep using until it has switched. The registration has them too, but is deleted at
	// every stop.
	Proven ProvenSidecar `json:"proven,omitempty,omitzero"`
}

// CorrectedFacts are to replace an enrollment's own.
type CorrectedFacts struct {
	Identity registration.Identity `json:"identity"`
	Cloud    *CloudFacts           `json:"cloud,omitempty"`
}

// Ended reports whether the last look-up found that the task has ended.
func (s *EnrollmentSpec) Ended() bool { return s.LookUpFailure != nil && s.LookUpFailure.Ended }

// LookUpFailure is the first of a run of failed look-ups.
type LookUpFailure struct {
	// When the look-ups began to fail.
	Since metav1.Time `json:"since"`
	// Why the first one failed.
	Message string `json:"message"`
	// ECS says that the task has stopped, or no longer lists it. That ends its admission, as no other failure does.
	Ended bool `json:"ended,omitempty"`
}

// ProvenSidecar is the revision and the service account of the last sidecar that passed its trial on a host.
type ProvenSidecar struct {
	// The UID of the group that they came from. They do not apply to a new group of the same name.
	GroupUID string `json:"groupUID,omitempty"`
	// The sidecar's Istio revision.
	Revision string `json:"revision,omitempty"`
	// The sidecar's service account.
	ServiceAccount string `json:"serviceAccount,omitempty"`
	// The revision that the host was last permitted to move to, since it can finish a trial while it is disconnected.
	PermittedRevision string `json:"permittedRevision,omitempty"`
	// The service account that it was last permitted to move to.
	PermittedServiceAccount string `json:"permittedServiceAccount,omitempty"`
}

// In returns what a host may use in a group.
func (p ProvenSidecar) In(group metav1.Object) ProvenSidecar {
	if p.GroupUID != string(group.GetUID()) {
		return ProvenSidecar{}
	}
	return p
}

// Shown returns the part of an enrollment that the host's team may see.
func (e *Enrollment) Shown() registration.EnrollmentStatus {
	return registration.EnrollmentStatus{Created: e.CreationTimestamp, Workload: e.Spec.Workload,
		Cordoned: e.Spec.Cordoned, ClusterLabels: *e.Spec.ClusterLabels.DeepCopy()}
}
