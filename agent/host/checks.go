package host

import (
	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/identity"
)

// checks says how far the member has got.
func (m *member) checks() check.List {
	list := check.NewList(m.setup.Name)
	if blocked := m.setup.Blocked; blocked != nil {
		if blocked.State == check.Waiting && m.network.err != nil {
			m.checkNetwork(list)
		}
		list.Set(blocked.Name, blocked.State, blocked.Message, blocked.Fix)
		return list
	}
	list.Set(check.Config, check.OK, "group "+m.setup.Settings.Onboarding.Group.String(), "")
	if err := m.configProblem(); err != nil {
		list.Set(check.Config, check.Broken, err.Error(), "")
	}
	list.Set(check.Host, check.OK, "", "")
	if err := m.host.machine.addressProblem(); err != nil {
		list.Set(check.Host, check.Broken, err.Error(), "")
	} else if err := m.diskProblem(); err != nil {
		list.Set(check.Host, check.Broken, err.Error(), "free some space on that disk, or make it writable; the agent keeps retrying")
	}
	m.checkJoin(list)
	m.checkNetwork(list)
	m.workload.Check(list, m.serving())
	return list
}

func (m *member) checkJoin(list check.List) {
	l, machine := &m.link, &m.host.machine
	vouchedBy := string(machine.source.Kind())
	if m.byToken() {
		vouchedBy = "join token"
	}
	if l.connected || l.failure != nil {
		m.setup.Route().Diagnose(list, l.skew, l.failure)
	}
	switch {
	case l.connected && m.enrollment != nil:
		list.Set(check.Identity, check.OK, vouchedBy, "")
		list.Set(check.Admission, check.OK, "enrolled as "+m.enrollment.Host, "")
	case l.failure != nil:
	case machine.described == nil && machine.describeErr != nil:
		list.Set(check.Identity, check.Broken, machine.describeErr.Error(), "")
	case machine.described != nil && !machine.inService && machine.source.Kind() == identity.KindAWS:
		list.Set(check.Identity, check.Waiting, "waiting for the cloud to put this instance in service", "")
	default:
		list.Set(check.TCP, check.Waiting, "connecting to the plane at "+m.setup.Settings.Onboarding.Endpoint.Address(), "")
	}
}
