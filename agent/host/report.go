package host

import (
	"cmp"
	"runtime"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/api/roots"
)

// report sends the host's state, if it has changed.
func (m *member) report() {
	if now := m.currentState(); m.link.reports.Next(now) {
		m.link.client.Report(now)
	}
}

func (m *member) currentState() *onboardingv1.HostState {
	onboarding, agent := m.setup.Settings.Onboarding, m.setup.Settings.Agent
	now := &onboardingv1.HostState{
		AgentVersion: m.host.options.Version, Architecture: runtime.GOARCH,
		Addresses: m.host.machine.addresses, ConnectedOver: onboarding.Settings.ConnectedOver.AddressType(),
		Labels: onboarding.Workload.Labels, Revision: agent.Sidecar.Istio.Revision,
		Locality: cmp.Or(agent.Host.Locality, m.host.machine.described.Locality),
		Weight:   uint32(agent.Entry.Weight), DnsName: agent.Entry.DNSName,
		Leaving: m.workload.Stopped() && m.link.barred == "", AgentUpdate: m.updateReport(),
	}
	now.Hostname, now.StatusPort, now.Inspections = m.host.machine.hostname, uint32(agent.Sidecar.StatusPort), onboardingv1.HostState_INSPECTIONS_OFF
	if agent.Inspection.Enabled {
		now.Inspections = onboardingv1.HostState_INSPECTIONS_ON
	}
	if stored := m.stored; stored != nil {
		now.StatusPort, now.HostPorts = uint32(m.statusForward().HostPort), map[string]uint32{}
		for name, port := range stored.Settings.HostPorts {
			now.HostPorts[name] = uint32(port)
		}
	}
	now.Forget = now.GetLeaving() && (m.forgetting() || m.endsWithTask())
	if enrollment := m.saved.enrollment; enrollment != nil {
		now.PlaneRoots = roots.Fingerprints([]byte(enrollment.PlaneRoots))
	}
	m.workload.Report(now)
	return now
}
