package onboarding

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// RequestLifetime is how long after its creation a request counts. The plane then deletes it.
	RequestLifetime = 2 * time.Minute
	// MaxRequestHosts is how many hosts one request may name.
	MaxRequestHosts = 100
)

// HostRequest asks the plane to do something to hosts of its namespace, or to let a command look inside one.
// The right to create one is the right to operate those hosts. Commands make and delete them.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Requester",type=string,JSONPath=`.spec.requester`
// +kubebuilder:printcolumn:name="Action",type=string,JSONPath=`.spec.action.verb`
// +kubebuilder:printcolumn:name="Inspection",type=string,JSONPath=`.spec.inspection.operation`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type HostRequest struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   HostRequestSpec   `json:"spec"`
	Status HostRequestStatus `json:"status,omitempty,omitzero"`
}

// HostRequestList is a list of requests.
// +kubebuilder:object:root=true
type HostRequestList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []HostRequest `json:"items"`
}

// HostRequestSpec is what is asked. With neither an action nor an inspection, it asks only for the plane's address.
// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="a request cannot be changed; make another"
// +kubebuilder:validation:XValidation:rule="!has(self.inspection) || !has(self.action) && has(self.hosts) && size(self.hosts) == 1",message="an inspection is of one host, and goes with no action"
type HostRequestSpec struct {
	// The user who makes the request. The chart's admission policy refuses any other name.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	Requester string `json:"requester"`
	// The rest of that user's identity, by which the plane checks rights in other namespaces. The admission policy verifies it too.
	RequesterDetails *UserDetails `json:"requesterDetails,omitempty"`
	// The names of up to 100 hosts.
	// +kubebuilder:validation:MaxItems=100
	// +kubebuilder:validation:items:MaxLength=253
	// +listType=set
	Hosts      []string    `json:"hosts,omitempty"`
	Action     *Action     `json:"action,omitempty"`
	Inspection *Inspection `json:"inspection,omitempty"`
}

// UserDetails is what the API server knows of a user, beside the name.
type UserDetails struct {
	// The user's UID.
	UID string `json:"uid,omitempty"`
	// The user's groups.
	Groups []string `json:"groups,omitempty"`
	// The user's extra attributes.
	Extra map[string][]string `json:"extra,omitempty"`
}

// Verb is a thing that an operator does to a host. The audit log has the same word.
// +kubebuilder:validation:Enum=cordon;uncordon;evict;readmit;forget;restart;label;brake-release
type Verb string

// The values of Verb.
const (
	VerbCordon       Verb = "cordon"
	VerbUncordon     Verb = "uncordon"
	VerbEvict        Verb = "evict"
	VerbReadmit      Verb = "readmit"
	VerbForget       Verb = "forget"
	VerbRestart      Verb = "restart"
	VerbLabel        Verb = "label"
	VerbReleaseBrake Verb = "brake-release"
)

// Action is a verb with its details.
type Action struct {
	Verb Verb `json:"verb"`
	// Why, for the audit log and the host's events.
	// +kubebuilder:validation:MaxLength=256
	Reason string `json:"reason,omitempty"`
	// Only say what would happen.
	DryRun bool `json:"dryRun,omitempty"`
	// Also every other workload of each host's machine. The requester needs the same right in their namespaces.
	WholeHost bool `json:"wholeHost,omitempty"`
	// For cordon: keep to the group's disruption budget.
	Queued bool `json:"queued,omitempty"`
	// For forget: even a host that is connected. For label: even a label that has another value.
	Force bool `json:"force,omitempty"`
	// For restart: its name, by which its progress is followed.
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9]{1,32}$`
	Restart string `json:"restart,omitempty"`
	// For label: the labels to set.
	// +kubebuilder:validation:MaxProperties=64
	Labels map[string]string `json:"labels,omitempty"`
	// For label: the keys to remove.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=317
	RemoveLabels []string `json:"removeLabels,omitempty"`
}

// Operation is a thing that an operator may ask of a host's agent. The audit log has the same word.
// +kubebuilder:validation:Enum=agent-logs;sidecar-logs;config-dump;clusters;stats;log-level;doctor;bundle
type Operation string

// The values of Operation.
const (
	OperationAgentLogs   Operation = "agent-logs"
	OperationSidecarLogs Operation = "sidecar-logs"
	OperationConfigDump  Operation = "config-dump"
	OperationClusters    Operation = "clusters"
	OperationStats       Operation = "stats"
	OperationLogLevel    Operation = "log-level"
	OperationDoctor      Operation = "doctor"
	OperationBundle      Operation = "bundle"
)

// Inspection is an operation with its details. Its output never passes through the API server.
type Inspection struct {
	Operation Operation `json:"operation"`
	// SHA-256, in hex, of the secret that the command shows the plane. So reading the request gives no access.
	// +kubebuilder:validation:Pattern=`^[0-9a-f]{64}$`
	SecretHash string `json:"secretHash"`
	// For logs: wait for more lines.
	Follow bool `json:"follow,omitempty"`
	// For logs: start with this many lines.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100000
	Tail *int32 `json:"tail,omitempty"`
	// For logs: leave out the lines that are older than this.
	// +kubebuilder:validation:Minimum=0
	SinceSeconds int32 `json:"sinceSeconds,omitempty"`
	// For log-level: LEVEL, or LOGGER:LEVEL,...
	// +kubebuilder:validation:MaxLength=1024
	Level string `json:"level,omitempty"`
}

// HostRequestStatus is the plane's answer.
type HostRequestStatus struct {
	// Set once the plane has answered.
	Plane *PlaneAddress `json:"plane,omitempty"`
	// One for each host, in the order of the request.
	Results []Result `json:"results,omitempty"`
}

// PlaneAddress is how to reach and verify the plane. A team cannot read it in the plane's namespace.
type PlaneAddress struct {
	// The plane's advertised HOST:PORT.
	Endpoint string `json:"endpoint"`
	// PEM roots. Empty means the system's.
	TrustBundle string `json:"trustBundle,omitempty"`
	// Whether the plane sends its root certificate in the TLS handshake, so that a token needs only that root's hash.
	PresentsRoot bool `json:"presentsRoot,omitempty"`
	// How long a withdrawal takes to reach every caller.
	PropagationDelay metav1.Duration `json:"propagationDelay,omitempty"`
}

// Result is what came of an action on one host.
type Result struct {
	// The host's name.
	Host string `json:"host"`
	// What has happened, in words that follow the host's name.
	Outcome string `json:"outcome,omitempty"`
	// Why the action failed on this host.
	Error string `json:"error,omitempty"`
}

// Expired reports whether the request is too old to count.
func (r *HostRequest) Expired(now time.Time) bool {
	return now.Sub(r.CreationTimestamp.Time) >= RequestLifetime
}
