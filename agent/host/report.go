package host

import (
	"cmp"
	"runtime"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/api/roots"
)

// report sends the host's state, if it has changed.
func (h *Host) report() {
	if now := h.currentState(); h.link.reports.Next(now) {
		h.link.client.Report(now)
	}
}

func (h *Host) currentState() *onboardingv1.HostState {
	onboarding, agent := h.setup.Settings.Onboarding, h.setup.Settings.Agent
	now := &onboardingv1.HostState{
		AgentVersion: h.options.Version, Architecture: runtime.GOARCH,
		Addresses: h.machine.addresses, ConnectedOver: onboarding.Settings.ConnectedOver.AddressType(),
		Labels: onboarding.Workload.Labels, Revision: agent.Sidecar.Istio.Revision,
		Locality: cmp.Or(agent.Host.Locality, h.machine.described.Locality),
		Weight:   uint32(agent.Entry.Weight), DnsName: agent.Entry.DNSName,
		Leaving: h.workload.Stopped() && h.link.barred == "",
	}
	now.Hostname, now.StatusPort, now.Inspections = h.machine.hostname, uint32(agent.Sidecar.StatusPort), onboardingv1.HostState_INSPECTIONS_OFF
	if agent.Inspection.Enabled {
		now.Inspections = onboardingv1.HostState_INSPECTIONS_ON
	}
	now.Forget = now.GetLeaving() && h.forgetting()
	if enrollment := h.saved.identity.Enrollment; enrollment != nil {
		now.PlaneRoots = roots.Fingerprints([]byte(enrollment.PlaneRoots))
	}
	h.workload.Report(now)
	return now
}
