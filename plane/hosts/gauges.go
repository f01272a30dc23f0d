package hosts

import (
	"k8s.io/apimachinery/pkg/types"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/metrics"
)

// publish sets the gauges that count each group's hosts.
func (h *Hosts) publish(members []Member, absent []*onboarding.AbsentHost, findings Findings) {
	all := h.Metrics
	counts := map[*metrics.GroupGauge]metrics.Counts{all.Hosts: {}, all.Unhealthy: {},
		all.Lost: {}, all.Absent: {}, all.Braked: {}, all.Answering: {}, all.Rejecting: {}}
	count := func(gauge *metrics.GroupGauge, group types.NamespacedName, counted bool) {
		series := metrics.Series{Group: group}
		n := counts[gauge][series]
		if counted {
			n++
		}
		counts[gauge][series] = n
	}
	for _, m := range members {
		status, state := &m.Registration.Status, stateOf(&m.Registration.Status)
		expected := m.Enrollment != nil && !m.Enrollment.Spec.Cordoned && !m.Enrollment.Spec.Ephemeral
		counts[all.Hosts][metrics.Series{Group: m.Group, State: state}]++
		count(all.Unhealthy, m.Group, state == "withdrawn" && status.Condition(registration.ConditionHealthy).Reason != onboardingv1.HealthCordoned)
		count(all.Lost, m.Group, expected && isLost(status))
		count(all.Absent, m.Group, false)
		count(all.Rejecting, m.Group, status.RejectedConfig() != "")
		series := metrics.Series{Group: m.Group}
		counts[all.Braked][series], counts[all.Answering][series] = findings.Held[m.Group], findings.Answering[m.Group]
	}
	for _, host := range absent {
		spec, group := &host.Spec, types.NamespacedName{Namespace: host.Namespace, Name: host.Spec.Group}
		count(all.Absent, group, true)
		count(all.Lost, group, spec.Last.Cause == onboarding.AbsenceLost && !spec.Enrollment.Cordoned && !spec.Evicted && !spec.Ephemeral)
	}
	for gauge, values := range counts {
		gauge.Replace("", values)
	}
}

func stateOf(status *registration.Status) string {
	switch {
	case status.ActiveAgentConnection == nil:
		return "disconnected"
	case healthOf(status).GetHealthy():
		return "serving"
	default:
		return "withdrawn"
	}
}
