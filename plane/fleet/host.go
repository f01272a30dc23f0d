package fleet

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/enrol"
)

// State is a host's place in the mesh, in a word.
type State string

// The values of State.
const (
	Serving   State = "serving"
	Withdrawn State = "withdrawn"
	// Disconnected says nothing of traffic, which goes on until the host is withdrawn.
	Disconnected State = "disconnected"
	Cordoned     State = "cordoned"
	Evicted      State = "evicted"
	// Absent hosts are enrolled but have no registration.
	Absent State = "absent"
)

// States lists the values of State.
func States() []State { return []State{Serving, Withdrawn, Disconnected, Cordoned, Evicted, Absent} }

// Host is what the cluster holds of one host. Its JSON is that of `hosts --json`.
type Host struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Group     string `json:"group"`
	State     State  `json:"state"`
	// Healthy says whether the host gets traffic, and Reason and Message why not.
	Healthy         bool      `json:"healthy"`
	Reason          string    `json:"reason"`
	Message         string    `json:"message"`
	Identity        string    `json:"identity"`
	Address         string    `json:"address"`
	ConnectedTo     string    `json:"connectedTo"`
	AgentVersion    string    `json:"agentVersion"`
	SidecarVersion  string    `json:"sidecarVersion"`
	Revision        string    `json:"revision"`
	MeshRoots       []string  `json:"meshRoots"`
	CertificateRoot string    `json:"certificateRoot"`
	PlaneRoots      []string  `json:"planeRoots"`
	Warnings        []string  `json:"warnings"`
	Enrolled        time.Time `json:"enrolled"`
	// RejectedConfig is why Envoy rejects configuration from istiod, in its own words.
	RejectedConfig string `json:"rejectedConfig"`
	// CordonQueued says that the host waits for its turn in a bulk cordon.
	CordonQueued bool `json:"cordonQueued"`
	// Draining counts the replaced sidecars that still run, and DrainingConnections about how many connections they hold.
	Draining            int32 `json:"draining"`
	DrainingConnections int32 `json:"drainingConnections"`
}

// FullName returns NAMESPACE/HOST.
func (h Host) FullName() string { return h.Namespace + "/" + h.Name }

// newHost joins an enrollment with its registration, which may be nil.
func newHost(enrollment *onboarding.Enrollment, record *registration.WorkloadAutoRegistration) Host {
	spec := enrollment.Spec
	h := Host{
		Namespace: spec.Namespace, Name: spec.Host, Group: spec.Group, State: Absent, Identity: enrol.Kind(spec.Identity),
		Enrolled: enrollment.CreationTimestamp.UTC(), MeshRoots: []string{}, PlaneRoots: []string{}, Warnings: []string{},
	}
	if record != nil {
		status, report := &record.Status, record.Spec.Registration
		health := status.Condition(registration.ConditionHealthy)
		h.Healthy, h.Reason, h.Message = health.Status == metav1.ConditionTrue, health.Reason, health.Message
		h.Address, h.CertificateRoot, h.RejectedConfig = status.Address, status.CertificateRoot, status.RejectedConfig()
		h.Draining, h.DrainingConnections = status.Sidecar.Draining, status.Sidecar.DrainingConnections
		h.AgentVersion, h.SidecarVersion, h.Revision = report.Agent.Version, report.Sidecar.Istio.Version, report.Sidecar.Istio.Revision
		h.MeshRoots, h.PlaneRoots, h.Warnings = append(h.MeshRoots, status.MeshRoots...), append(h.PlaneRoots, status.PlaneRoots...), append(h.Warnings, status.Warnings...)
		if problem := status.Sidecar.Problem; problem != "" {
			h.Warnings = append(h.Warnings, "the sidecar cannot be changed: "+problem)
		}
		if problem := status.Sidecar.ProbeProblem; problem != "" {
			h.Warnings = append(h.Warnings, "the group's new probe fails, so the host keeps its old one: "+problem)
		}
		if status.Sidecar.OwnChange != "" {
			h.Warnings = append(h.Warnings, "a restart, or a change of the host's labels, sidecar settings or probe, is under way, or waits for its turn; see the group's events")
		}
		if reason := status.Sidecar.WithdrawalReason; reason != "" && h.Healthy {
			h.Warnings = append(h.Warnings, "the host will be withdrawn for its next change, since "+reason)
		}
		if status.Silence.SidecarAnswers {
			h.Warnings = append(h.Warnings, "the agent is silent, but its sidecar answers, so the host keeps its traffic for now")
		}
		switch link := status.ActiveAgentConnection; {
		case link == nil:
			h.State = Disconnected
		case h.Healthy:
			h.State, h.ConnectedTo = Serving, link.ConnectedTo
		default:
			h.State, h.ConnectedTo = Withdrawn, link.ConnectedTo
		}
	}
	if h.CordonQueued = spec.CordonQueued; h.CordonQueued {
		h.Warnings = append(h.Warnings, "the host will be cordoned when the group's disruption budget allows")
	}
	switch {
	case spec.Evicted:
		h.State = Evicted
	case spec.Dismissed:
		h.Reason, h.Message = "NotAdmitted", "policy no longer admits the host"
	case spec.Cordoned || h.Reason == "Cordoned":
		h.State = Cordoned
	}
	return h
}
