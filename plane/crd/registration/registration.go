package registration

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The types of a registration's conditions.
const (
	// ConditionAgentConnected is true while the host holds a link.
	ConditionAgentConnected = "AgentConnected"
	// ConditionHealthy is the verdict that the plane publishes on the entry.
	ConditionHealthy = "Healthy"
	// ConditionConfigRejected is there only while Envoy rejects configuration from istiod.
	ConditionConfigRejected = "ConfigRejected"
)

// WorkloadAutoRegistration is the record of a host in a group. The plane
// writes it; the group owns it, and it owns the WorkloadEntry.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=war
// +kubebuilder:printcolumn:name="Agent Connected",type=string,JSONPath=`.status.conditions[?(@.type=="AgentConnected")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Healthy",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Healthy")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Healthy")].reason`
// +kubebuilder:printcolumn:name="Address",type=string,priority=1,JSONPath=`.status.address`
// +kubebuilder:printcolumn:name="Sidecar",type=string,priority=1,JSONPath=`.spec.registration.sidecar.istio.version`
type WorkloadAutoRegistration struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec Spec `json:"spec"`
	// What the plane observes. Tetrate's format has only observedGeneration, conditions and activeAgentConnection.connectedTo.
	Status Status `json:"status,omitempty,omitzero"`
}

// WorkloadAutoRegistrationList is a list of registrations.
// +kubebuilder:object:root=true
type WorkloadAutoRegistrationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []WorkloadAutoRegistration `json:"items"`
}

// Spec is who a host is and what it says of itself.
type Spec struct {
	Identity     Identity `json:"identity"`
	Registration Report   `json:"registration"`
}

// Report is what the agent says of its host.
type Report struct {
	Agent    Agent     `json:"agent"`
	Sidecar  Sidecar   `json:"sidecar"`
	Host     Host      `json:"host"`
	Workload *Workload `json:"workload,omitempty"`
	Settings *Settings `json:"settings,omitempty"`
}

// ClaimedLabels returns those that the host adds to its group's.
func (r *Report) ClaimedLabels() map[string]string {
	if r.Workload == nil {
		return nil
	}
	return r.Workload.Labels
}

// Agent describes the host's agent.
type Agent struct {
	// The agent's version.
	// +kubebuilder:validation:MinLength=1
	Version string `json:"version"`
}

// Sidecar describes the host's sidecar.
type Sidecar struct {
	Istio IstioSidecar `json:"istio"`
}

// IstioSidecar describes an Istio sidecar.
type IstioSidecar struct {
	// The sidecar's version.
	// +kubebuilder:validation:MinLength=1
	Version string `json:"version"`
	// The Istio revision that the sidecar belongs to.
	// +kubebuilder:validation:MaxLength=56
	// +kubebuilder:validation:Pattern=`^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$`
	Revision string `json:"revision,omitempty"`
}

// Host describes the machine.
type Host struct {
	// The addresses that the host reports.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	Addresses []Address `json:"addresses"`
	// The host's region/zone/subzone. Not in Tetrate's format.
	Locality string `json:"locality,omitempty"`
}

// Address is one of a host's addresses.
type Address struct {
	// The IP address.
	// +kubebuilder:validation:MaxLength=45
	// +kubebuilder:validation:XValidation:rule="isIP(self)",message="must be an IP address"
	IP string `json:"ip"`
	// +kubebuilder:validation:Enum=VPC;INTERNET
	Type Reach `json:"type"`
}

// Reach says from where an address can be reached.
type Reach string

// The values of Reach.
const (
	ReachVPC      Reach = "VPC"
	ReachInternet Reach = "INTERNET"
)

// Workload describes the application.
type Workload struct {
	// The labels that the host adds to its group's.
	Labels map[string]string `json:"labels,omitempty"`
}

// Settings are the host's choices.
type Settings struct {
	// Which of the host's addresses the entry gets.
	// +kubebuilder:validation:Enum=UNSPECIFIED;VPC;INTERNET
	ConnectedOver Reach `json:"connectedOver,omitempty"`

	// Another spelling of connectedOver, which the plane never writes.
	// +kubebuilder:validation:Enum=UNSPECIFIED;VPC;INTERNET
	SnakeConnectedOver Reach `json:"connected_over,omitempty"`
}

// Status is what the plane observes.
type Status struct {
	// The metadata.generation that this status describes.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// AgentConnected, Healthy and ConfigRejected. Tetrate has only the first.
	// +listType=map
	// +listMapKey=type
	Conditions            []Condition      `json:"conditions,omitempty"`
	ActiveAgentConnection *AgentConnection `json:"activeAgentConnection,omitempty"`
	// When a host that is not connected was last heard.
	LastSeen *metav1.MicroTime `json:"lastSeen,omitempty"`
	// What the plane has found out about a host that is not connected.
	Silence Silence `json:"silence,omitempty,omitzero"`
	// A digest of the hardware id of the machine that last connected.
	Machine string `json:"machine,omitempty"`
	// The address on the entry.
	Address string `json:"address,omitempty"`
	// SHA-256 fingerprints of the mesh roots that the host holds.
	MeshRoots []string `json:"meshRoots,omitempty"`
	// The one of those to which the sidecar's certificate chains.
	CertificateRoot string `json:"certificateRoot,omitempty"`
	// SHA-256 fingerprints of the roots by which the host verifies the plane.
	PlaneRoots []string `json:"planeRoots,omitempty"`
	// What an operator should know, though it may not keep the host from serving.
	Warnings []string `json:"warnings,omitempty"`
	// Set by an operator, so that the brake no longer holds this host.
	BrakeReleased bool `json:"brakeReleased,omitempty"`
	// The host waits for its turn to be cordoned.
	CordonQueued bool          `json:"cordonQueued,omitempty"`
	Sidecar      SidecarStatus `json:"sidecar,omitempty,omitzero"`
	Agent        AgentStatus   `json:"agent,omitempty,omitzero"`
	Entry        EntryStatus   `json:"entry,omitempty,omitzero"`
	// What the host's team may know of its enrollment, which is in the plane's namespace.
	Enrollment EnrollmentStatus `json:"enrollment,omitempty,omitzero"`
	// What the host calls itself.
	Hostname string `json:"hostname,omitempty"`
	// The port at which the sidecar serves its metrics. An older agent does not say.
	StatusPort int32 `json:"statusPort,omitempty"`
	// For one of a machine's several workloads: the machine's ports that stand in for the group's, by their names.
	// +kubebuilder:validation:MaxProperties=64
	HostPorts map[string]int32 `json:"hostPorts,omitempty"`
	// Whether the host answers inspections. It is empty for an agent that knows neither those nor restarts from the cluster.
	Inspections Inspections `json:"inspections,omitempty"`
}

// Inspections says whether a host answers inspections.
type Inspections string

// The values of Inspections.
const (
	InspectionsOn  Inspections = "On"
	InspectionsOff Inspections = "Off"
)

// EnrollmentStatus is a copy of a part of a host's enrollment.
type EnrollmentStatus struct {
	// When the host enrolled.
	Created metav1.Time `json:"created,omitempty,omitzero"`
	// The workload's name, if this is one of several on a machine.
	Workload string `json:"workload,omitempty"`
	// Whether an operator has cordoned the host from the cluster.
	Cordoned      bool          `json:"cordoned,omitempty"`
	ClusterLabels ClusterLabels `json:"clusterLabels,omitempty,omitzero"`
}

// ClusterLabels are what operators have done to a host's labels from the cluster.
type ClusterLabels struct {
	// The labels that were set. They win over the host's own.
	// +kubebuilder:validation:MaxProperties=64
	Set map[string]string `json:"set,omitempty"`
	// The keys of the host's own labels that do not count.
	// +kubebuilder:validation:MaxItems=64
	Removed []string `json:"removed,omitempty"`
}

// Silence is the plane's last look at a silent host.
type Silence struct {
	// When the plane found the host due to be withdrawn. It withdraws the host only once its own cache shows this, and so is up to date.
	CheckedAt *metav1.MicroTime `json:"checkedAt,omitempty"`
	// The host's sidecar answers, so the host keeps its traffic.
	SidecarAnswers bool `json:"sidecarAnswers,omitempty"`
}

// EntryStatus is what a host's WorkloadEntry takes from neither its group nor
// its report. It is stored so that the entry stays the same while the host is away.
type EntryStatus struct {
	// Whether the sidecar has the injector's settings. The entry then also has what istiod's own registration gives one.
	Injected bool `json:"injected,omitempty"`
	// The host's network, which its group's template may leave to the mesh.
	Network string `json:"network,omitempty"`
	// Whether ambient callers are told to use HBONE.
	HBONE bool `json:"hbone,omitempty"`
	// Whether the entry exists only while the host is healthy, since ambient callers ignore its Healthy condition.
	OnlyWhileHealthy bool `json:"onlyWhileHealthy,omitempty"`
	// The DNS name that stands in for the address.
	DNSName string `json:"dnsName,omitempty"`
	// The host's own weight.
	Weight int32 `json:"weight,omitempty"`
}

// SidecarStatus is how far a host has got with a change that needs a restart
// of its sidecar. A generation names the settings that a group shares.
type SidecarStatus struct {
	// The generation that the host should run.
	Target string `json:"target,omitempty"`
	// The generation that it runs.
	Running string `json:"running,omitempty"`
	// Whether it may yet undo the running generation.
	OnTrial bool `json:"onTrial,omitempty"`
	// The generation that it is ready to switch to.
	Staged string `json:"staged,omitempty"`
	// The generation that it may switch to now.
	Permitted string `json:"permitted,omitempty"`
	// The generation that it tried and undid.
	Rejected string `json:"rejected,omitempty"`
	// Why a generation was rejected, or cannot be staged.
	Problem string `json:"problem,omitempty"`
	// The generation that it undid with no proof that the change was at fault.
	Postponed string `json:"postponed,omitempty"`
	// The host's name for a change of its own that needs a turn.
	OwnChange string `json:"ownChange,omitempty"`
	// The digest of the probe in use.
	Probe string `json:"probe,omitempty"`
	// Why the group's newer probe fails.
	ProbeProblem string `json:"probeProblem,omitempty"`
	// Whether the next sidecar will start beside the old one.
	Overlaps bool `json:"overlaps,omitempty"`
	// Why the host must stop serving before its sidecar is replaced.
	WithdrawalReason string `json:"withdrawalReason,omitempty"`
	// How many replaced sidecars still run.
	Draining int32 `json:"draining,omitempty"`
	// About how many connections the replaced sidecars hold.
	DrainingConnections int32 `json:"drainingConnections,omitempty"`
	// The last restart from the cluster that the host has made.
	Restart string `json:"restart,omitempty"`
	// The last restart from the cluster that the host rolled back.
	FailedRestart string `json:"failedRestart,omitempty"`
	// Why the host rolled that restart back.
	RestartProblem string `json:"restartProblem,omitempty"`
	// The service account on the entry.
	ServiceAccount string `json:"serviceAccount,omitempty"`
	// The revision of the last generation that passed its trial, which the host may use until it has switched.
	ProvenRevision string `json:"provenRevision,omitempty"`
	// The service account of that generation.
	ProvenServiceAccount string `json:"provenServiceAccount,omitempty"`
}

// Condition is Kubernetes' condition with Tetrate's rules, under which the
// message and the time are optional.
type Condition struct {
	// +kubebuilder:validation:MinLength=1
	Type string `json:"type"`
	// +kubebuilder:validation:Enum=True;False;Unknown
	Status metav1.ConditionStatus `json:"status"`
	// +kubebuilder:validation:MinLength=1
	Reason             string      `json:"reason"`
	Message            string      `json:"message,omitempty"`
	LastTransitionTime metav1.Time `json:"lastTransitionTime,omitempty,omitzero"`
	ObservedGeneration int64       `json:"observedGeneration,omitempty"`
}

// AgentConnection is a host's link.
type AgentConnection struct {
	// The replica of the plane that holds the link.
	// +kubebuilder:validation:MinLength=1
	ConnectedTo string `json:"connectedTo"`
	// When the link opened. Of two links, the later one writes.
	Since *metav1.MicroTime `json:"since,omitempty"`
	// Tells a restarted agent from a rebooted host or a copy of it.
	Instance string `json:"instance,omitempty"`
}

// Condition returns the condition of a type, or the zero value.
func (s *Status) Condition(conditionType string) Condition {
	for _, condition := range s.Conditions {
		if condition.Type == conditionType {
			return condition
		}
	}
	return Condition{}
}

// RejectedConfig returns Envoy's reason for rejecting configuration, if it does.
func (s *Status) RejectedConfig() string { return s.Condition(ConditionConfigRejected).Message }

// CheckReachable says why the agent of a host, whose registration may be nil, cannot be asked for a restart or an inspection.
func (r *WorkloadAutoRegistration) CheckReachable(host types.NamespacedName) error {
	switch {
	case r == nil || r.Status.ActiveAgentConnection == nil:
		return fmt.Errorf("%s is offline: it has no link to the plane; `onboarding-plane describe %[1]s` has its last state", host)
	case r.Status.Inspections == "":
		return fmt.Errorf("the agent of %s is too old for that, at version %s; upgrade it", host, r.Spec.Registration.Agent.Version)
	}
	return nil
}

// CheckInspectable is CheckReachable for an inspection.
func (r *WorkloadAutoRegistration) CheckInspectable(host types.NamespacedName) error {
	if r != nil && r.Status.Inspections == InspectionsOff {
		return fmt.Errorf("the owner of %s has turned inspection off, with inspection.enabled in the agent's configuration", host)
	}
	return r.CheckReachable(host)
}
