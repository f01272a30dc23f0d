package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/enroll"
	"mesh.internal/onboarding/plane/kind"
	"mesh.internal/onboarding/plane/kube"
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

	Labels         map[string]string `json:"labels"`
	Hostname       string            `json:"hostname"`
	Locality       string            `json:"locality"`
	ServiceAccount string            `json:"serviceAccount"`
	// Workload is set for one of a machine's several workloads, and HostPorts are then the machine's ports that stand in for the group's.
	Workload  string           `json:"workload"`
	HostPorts map[string]int32 `json:"hostPorts"`
	// Token is the id of the join token that it enrolled with, if any.
	Token string `json:"token"`
	// Task is set for an ECS task.
	Task *Task `json:"task,omitempty"`
	// LastSeen is set for a host that has no link. LastAddress and Absence are set for one that has no registration either, if the plane saw it go.
	LastSeen    time.Time               `json:"lastSeen,omitzero"`
	LastAddress string                  `json:"lastAddress"`
	Absence     onboarding.AbsenceCause `json:"absence"`

	// enrollment has no name, and only some of its spec, for a caller who may not read the plane's namespace.
	enrollment *onboarding.Enrollment
	// record is nil for a host that has no registration.
	record *registration.WorkloadAutoRegistration
}

// FullName returns NAMESPACE/HOST.
func (h Host) FullName() string { return h.Namespace + "/" + h.Name }

// Key names the host's registration.
func (h Host) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: h.Namespace, Name: h.Name}
}

// enrollmentOfRecord returns what a registration shows of its enrollment.
func enrollmentOfRecord(record *registration.WorkloadAutoRegistration) *onboarding.Enrollment {
	group := record.Labels[kube.GroupLabel]
	if owner := metav1.GetControllerOfNoCopy(record); owner != nil {
		group = owner.Name
	}
	enrollment := shownEnrollment(record, group, record.Spec.Identity, record.Status.Enrollment)
	enrollment.Spec.CordonQueued = record.Status.CordonQueued
	return enrollment
}

// enrollmentOfAbsent returns what an AbsentHost shows of its enrollment.
func enrollmentOfAbsent(absent *onboarding.AbsentHost) *onboarding.Enrollment {
	enrollment := shownEnrollment(absent, absent.Spec.Group, absent.Spec.Identity, absent.Spec.Enrollment)
	enrollment.Spec.Evicted, enrollment.Spec.Dismissed, enrollment.Spec.AbsentSince = absent.Spec.Evicted, absent.Spec.Dismissed, &absent.CreationTimestamp
	return enrollment
}

func shownEnrollment(host metav1.Object, group string, identity registration.Identity, shown registration.EnrollmentStatus) *onboarding.Enrollment {
	return &onboarding.Enrollment{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: cmp.Or(shown.Created, host.GetCreationTimestamp())},
		Spec: onboarding.EnrollmentSpec{
			Namespace: host.GetNamespace(), Host: host.GetName(), Group: group, Identity: identity,
			Workload: shown.Workload, Cordoned: shown.Cordoned, ClusterLabels: shown.ClusterLabels,
		}}
}

// newHost joins an enrollment with its registration or its AbsentHost. Both may be nil.
func newHost(enrollment *onboarding.Enrollment, record *registration.WorkloadAutoRegistration, absent *onboarding.AbsentHost) Host {
	spec := enrollment.Spec
	h := Host{
		Namespace: spec.Namespace, Name: spec.Host, Group: spec.Group, State: Absent, Identity: string(kind.TraitsOf(spec.Identity).Name),
		Enrolled: enrollment.CreationTimestamp.UTC(), MeshRoots: []string{}, PlaneRoots: []string{}, Warnings: []string{},
		Labels: map[string]string{}, Workload: spec.Workload, HostPorts: map[string]int32{},
		Token: enroll.TokenOf(spec.Identity), enrollment: enrollment, record: record,
	}
	h.Task = taskOf(spec.Identity)
	if record == nil && absent != nil {
		last := &absent.Spec.Last
		h.LastSeen, h.LastAddress, h.Absence, h.Hostname, h.Locality = last.Seen.UTC(), last.Address, last.Cause, last.Hostname, last.Locality
		maps.Copy(h.Labels, absent.Labels)
	}
	if record != nil {
		status, report := &record.Status, record.Spec.Registration
		h.Hostname, h.Locality, h.ServiceAccount = status.Hostname, report.Host.Locality, status.Sidecar.ServiceAccount
		maps.Copy(h.HostPorts, status.HostPorts)
		maps.Copy(h.Labels, record.Labels)
		if status.LastSeen != nil {
			h.LastSeen = status.LastSeen.UTC()
		}
		health := status.Condition(registration.ConditionHealthy)
		h.Healthy, h.Reason, h.Message = health.Status == metav1.ConditionTrue, health.Reason, health.Message
		h.Address, h.CertificateRoot, h.RejectedConfig = status.Address, status.CertificateRoot, status.RejectedConfig()
		h.Draining, h.DrainingConnections = status.Sidecar.Draining, status.Sidecar.DrainingConnections
		h.AgentVersion, h.SidecarVersion, h.Revision = report.Agent.Version, report.Sidecar.Istio.Version, report.Sidecar.Istio.Revision
		h.MeshRoots = append(h.MeshRoots, status.MeshRoots...)
		h.PlaneRoots = append(h.PlaneRoots, status.PlaneRoots...)
		h.Warnings = append(h.Warnings, status.Warnings...)
		if problem := status.Sidecar.Problem; problem != "" {
			h.Warnings = append(h.Warnings, "the sidecar cannot be changed: "+problem)
		}
		if problem := status.Sidecar.ProbeProblem; problem != "" {
			h.Warnings = append(h.Warnings, "the group's new probe fails, so the host keeps its old one: "+problem)
		}
		if status.Sidecar.OwnChange != "" {
			h.Warnings = append(h.Warnings,
				"a restart, or a change of the host's labels, sidecar settings or probe, is under way, or waits for its turn; `kubectl describe workloadgroup` shows whom it waits for")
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
	h.CordonQueued = spec.CordonQueued
	if h.CordonQueued {
		h.Warnings = append(h.Warnings, "the host will be cordoned when the group's disruption budget allows")
	}
	switch {
	case spec.Evicted:
		h.State = Evicted
	case spec.Dismissed:
		// NotAdmitted means that the host was removed because policy no longer admits it.
		h.Reason, h.Message = "NotAdmitted", "policy no longer admits the host"
	case spec.Cordoned || h.Reason == "Cordoned":
		h.State = Cordoned
	}
	return h
}

// Verdict says in one sentence whether the host serves, and why not.
func (h Host) Verdict() string {
	switch {
	case h.State == Serving && h.RejectedConfig != "":
		return "Serving, but Envoy rejects its configuration, so new routes and policies may not apply"
	case h.State == Serving:
		return "Serving"
	case h.State == Evicted && h.enrollment.Spec.WholeHostEvicted:
		return "Evicted with its whole host: undo that with `onboarding-plane readmit --whole-host`"
	case h.State == Evicted:
		return "Evicted: undo that with `onboarding-plane readmit`"
	case h.State == Disconnected && h.Healthy:
		return "Disconnected: the host still gets traffic, but has no link to the plane"
	case h.Reason != "":
		return strings.TrimSuffix("Not serving ("+h.Reason+"): "+h.Message, ": ")
	case h.Absence == onboarding.AbsenceStopped:
		return "Absent: the host is enrolled, but its agent was stopped or the machine was shut down"
	case h.Absence == onboarding.AbsenceLost:
		return "Absent: the host fell silent without stopping; check that it is up and can reach the plane"
	}
	return "Absent: the host is enrolled, but its agent is stopped or cannot reach the plane"
}

// Cause returns the word that says best why the host does not serve as it should. It is empty if it does.
func (h Host) Cause() string {
	switch {
	case h.CordonQueued:
		// CordonQueued means that the host waits for its turn in a cordon of several hosts.
		reason := "CordonQueued"
		return reason
	case h.Healthy && h.RejectedConfig != "":
		return registration.ConditionConfigRejected
	case h.Healthy:
		return ""
	}
	return cmp.Or(h.Reason, string(h.Absence))
}

// OwnLabels returns KEY=VALUE of the host's labels, less those that Istio and the plane give every host.
func (h Host) OwnLabels() (pairs []string) {
	for _, key := range slices.Sorted(maps.Keys(h.Labels)) {
		if key != kube.GroupLabel && !strings.HasPrefix(key, "service.istio.io/") && !strings.HasPrefix(key, "security.istio.io/") {
			pairs = append(pairs, key+"="+h.Labels[key])
		}
	}
	return pairs
}

// HostPortPairs returns NAME=PORT for each of the host ports.
func (h Host) HostPortPairs() (pairs []string) {
	for _, name := range slices.Sorted(maps.Keys(h.HostPorts)) {
		pairs = append(pairs, fmt.Sprint(name, "=", h.HostPorts[name]))
	}
	return pairs
}
