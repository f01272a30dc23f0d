package externalworkload

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ExternalWorkload gives a set of hosts a name and an identity in the mesh.
// The plane makes a WorkloadGroup, a service account and a Service of its name.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')",message="metadata.name also names a Service: use at most 63 lower-case letters, digits and hyphens, starting with a letter"
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.common.state`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.common.message`
type ExternalWorkload struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   Spec   `json:"spec"`
	Status Status `json:"status,omitempty,omitzero"`
}

// ExternalWorkloadList is a list of external workloads.
// +kubebuilder:object:root=true
type ExternalWorkloadList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []ExternalWorkload `json:"items"`
}

// Spec says who the hosts are and how they are called.
type Spec struct {
	// The ports on which the hosts listen, up to 128. Callers use NAME.NAMESPACE.svc.cluster.local, where Gloo has
	// NAME.NAMESPACE.ext.cluster.local.
	// +listType=map
	// +listMapKey=number
	// +kubebuilder:validation:MaxItems=128
	// +kubebuilder:validation:XValidation:rule="self.all(a, !has(a.name) || size(a.name) == 0 || self.exists_one(b, has(b.name) && b.name == a.name))",message="each port needs a name of its own"
	Ports []Port `json:"ports,omitempty"`
	// Which hosts may join: those that match all fields of any one entry. Entries match only within the accounts, projects and subscriptions
	// that the plane trusts, which Gloo's docs do not ask for.
	IdentitySelector IdentitySelector `json:"identitySelector,omitempty,omitzero"`
	// For each cluster, the namespace in which the hosts are registered. The plane's own cluster must be listed. Here another namespace than
	// the workload's must consent, with an annotation.
	// +kubebuilder:validation:MaxProperties=64
	ConnectedClusters map[string]Namespace `json:"connectedClusters,omitempty"`
	// Tells whether a host is ready for traffic. It has exactly one of httpGet, tcpSocket and exec.
	ReadinessProbe *Probe `json:"readinessProbe,omitempty"`
}

// Namespace is the name of a namespace.
// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`
type Namespace string

// PortNumber is a TCP port.
// +kubebuilder:validation:Minimum=1
// +kubebuilder:validation:Maximum=65535
type PortNumber int32

// Port is a port on which the hosts listen.
type Port struct {
	// The name of the Service's port. One that Kubernetes would refuse becomes PROTOCOL-NUMBER.
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name,omitempty"`
	// HTTP, HTTPS, GRPC, HTTP2, MONGO, TCP or TLS, in any case. Without it Istio goes by the name, or detects the protocol.
	// +kubebuilder:validation:MaxLength=16
	// +kubebuilder:validation:XValidation:rule="self.upperAscii() in ['', 'HTTP', 'HTTPS', 'GRPC', 'HTTP2', 'MONGO', 'TCP', 'TLS']",message="must be HTTP, HTTPS, GRPC, HTTP2, MONGO, TCP or TLS"
	Protocol string     `json:"protocol,omitempty"`
	Number   PortNumber `json:"number"`
}

// Probe tells whether a host is ready for traffic.
// +kubebuilder:validation:ExactlyOneOf=httpGet;tcpSocket;exec
type Probe struct {
	// How long to wait before the first probe. Defaults to 0.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	InitialDelaySeconds int32 `json:"initialDelaySeconds,omitempty"`
	// How long one probe may take. Defaults to 1.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=2147483647
	TimeoutSeconds int32 `json:"timeoutSeconds,omitempty"`
	// The time between two probes. Defaults to 10.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=2147483647
	PeriodSeconds int32 `json:"periodSeconds,omitempty"`
	// How many probes in a row must pass for the host to become ready. Defaults to 1.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	SuccessThreshold int32 `json:"successThreshold,omitempty"`
	// How many probes in a row must fail for the host to become not ready. Defaults to 3.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	FailureThreshold int32 `json:"failureThreshold,omitempty"`

	HTTPGet   *HTTPGet   `json:"httpGet,omitempty"`
	TCPSocket *TCPSocket `json:"tcpSocket,omitempty"`
	Exec      *Exec      `json:"exec,omitempty"`
}

// HTTPGet probes with a GET request.
type HTTPGet struct {
	Port PortNumber `json:"port"`
	// The path to request.
	Path string `json:"path,omitempty"`
	// The request's scheme. Defaults to HTTP.
	// +kubebuilder:validation:Enum=HTTP;HTTPS
	Scheme string `json:"scheme,omitempty"`
	// The request's headers. A name may be repeated.
	HTTPHeaders []HTTPHeader `json:"httpHeaders,omitempty"`
}

// HTTPHeader is a header of a probe's request.
type HTTPHeader struct {
	// The header's name.
	// +kubebuilder:validation:Pattern=`^[-_A-Za-z0-9]+$`
	Name string `json:"name"`
	// The header's value.
	// +kubebuilder:validation:Pattern=`^[^\x00\r\n]*$`
	Value string `json:"value,omitempty"`
}

// TCPSocket probes by connecting.
type TCPSocket struct {
	// The host to connect to. Defaults to localhost.
	Host string     `json:"host,omitempty"`
	Port PortNumber `json:"port"`
}

// Exec probes by running a command, which passes by exiting with 0.
type Exec struct {
	// The program and its arguments.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:items:MinLength=1
	Command []string `json:"command"`
}

// Status is what the plane has made of an external workload.
type Status struct {
	Common Common `json:"common,omitempty,omitzero"`
	// How many Istio policies select the workload, by group, version and kind.
	NumAppliedPolicies map[string]int32 `json:"numAppliedPolicies,omitempty"`
	// The label onboarding.mesh.internal/workspace of the workload's namespace, else that namespace's name. There are no Gloo workspaces
	// here.
	OwnedByWorkspace string `json:"ownedByWorkspace,omitempty"`
	// The namespace of the WorkloadGroup that hosts join. Not in Gloo's format.
	GroupNamespace string `json:"groupNamespace,omitempty"`
	// The state of the copy in each connected cluster other than the plane's own. Not in Gloo's format.
	// +listType=map
	// +listMapKey=name
	Clusters []ClusterStatus `json:"clusters,omitempty"`
}

// Common is the overall verdict.
type Common struct {
	Verdict `json:",inline"`

	// The metadata.generation that this status describes.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
}

// ClusterStatus is the verdict on the copy in another cluster.
type ClusterStatus struct {
	Verdict `json:",inline"`

	// The cluster's name.
	Name string `json:"name"`
}

// Verdict is a state and its cause.
type Verdict struct {
	State State `json:"state"`
	// The cause of the state, and how to fix it.
	Message string `json:"message,omitempty"`
}

// State says how far a workload is in effect.
// +kubebuilder:validation:Enum=PENDING;ACCEPTED;WARNING;INVALID;FAILED
type State string

// The values of State.
const (
	// StatePending means that the plane is still at work.
	StatePending State = "PENDING"
	// StateAccepted means that all of the workload is in effect.
	StateAccepted State = "ACCEPTED"
	// StateWarning means that the group exists, but some part has no effect.
	StateWarning State = "WARNING"
	// StateInvalid means that a person must change something.
	StateInvalid State = "INVALID"
	// StateFailed means that a write failed and will be tried again.
	StateFailed State = "FAILED"
)
