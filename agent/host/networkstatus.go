package host

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/units"
	"mesh.internal/onboarding/agent/workload"
	"mesh.internal/onboarding/sidecar/capture"
	"mesh.internal/onboarding/sidecar/netns"
)

const (
	anyLink     = capture.LinkPrefix + "+"
	firewallFix = "allow forwarding from and to the interfaces " + capture.LinkPrefix + "*; beside Docker, run `iptables -I DOCKER-USER -i " + anyLink + " -j ACCEPT`, and the same with -o; " +
		"with ufw, `ufw route allow in on " + anyLink + "`, and the same with out"
	callsFix = "allow forwarding from the interfaces " + capture.LinkPrefix + "*; with firewalld, run `firewall-cmd --permanent --zone=trusted --add-interface=" + anyLink + "` and `firewall-cmd --reload`"
)

// judgeUnits says why the application is not in its workload's network at all, and what else its owner should know.
func judgeUnits(states []units.State) (problem string, warnings []string) {
	var faults []string
	for _, unit := range states {
		switch restart := "; run `systemctl restart " + unit.Name + "`"; {
		case !unit.Known:
			faults = append(faults, "systemd has no unit "+unit.Name+"; install it, or correct the units in the workload's file")
		case unit.Outside:
			faults = append(faults, unit.Name+" must be restarted, since it still runs outside the workload's network"+restart)
		case unit.AsksHost:
			warnings = append(warnings, unit.Name+" cannot look up the mesh's names, since systemd-resolved or nscd has been restarted and now answers for it"+restart)
		}
		if unit.AsRoot {
			warnings = append(warnings, unit.Name+" starts as root, which can leave the workload's network and read every workload's key; give it a User=")
		}
		if unit.Socket != "" {
			warnings = append(warnings, unit.Socket+" listens in the host's network, past the sidecar; have "+unit.Name+" open its ports itself")
		}
	}
	if len(faults) > 0 && !slices.ContainsFunc(states, units.State.Inside) {
		return faults[0], append(faults[1:], warnings...)
	}
	return "", append(faults, warnings...)
}

// networkProblem says why no request could reach the application of one of several workloads.
func (m *member) networkProblem() string {
	n := &m.network
	ofUnits, _ := judgeUnits(n.units)
	switch {
	case n.err != nil && n.id == 0:
		return n.err.Error()
	case n.units == nil:
		// A port of the host may be held by the application itself, which has yet to move.
		return ""
	case ofUnits != "" || n.forwarding.Problem != "":
		return cmp.Or(ofUnits, n.forwarding.Problem)
	case n.blocked:
		return cmp.Or(m.host.routing.status.Problem,
			"the host's firewall drops forwarded traffic, so the workload can neither be called nor call; "+firewallFix)
	}
	return ""
}

func (m *member) networkFacts() workload.Network {
	if m.stored == nil {
		return workload.Network{}
	}
	n := &m.network
	return workload.Network{ID: n.id, Problem: m.networkProblem(), Pending: n.units == nil || !n.tried}
}

func (m *member) checkNetwork(list check.List) {
	switch problem := m.networkProblem(); {
	case m.stored == nil:
	case problem != "":
		list.Set(check.Network, check.Broken, problem, "")
	case m.network.id == 0:
		list.Set(check.Network, check.Waiting, "making the workload's network namespace", "")
	default:
		list.Set(check.Network, check.OK, string(netns.Of(m.setup.Name)), "")
	}
}

func (m *member) networkWarnings() []string {
	if m.stored == nil || m.network.removing {
		return nil
	}
	n, routing := &m.network, m.host.routing.status
	_, warnings := judgeUnits(n.units)
	warnings = slices.Concat(texts(n.err), warnings, n.forwarding.Warnings, []string{routing.Problem, routing.Problems[m.setup.Name]})
	for _, unit := range m.stored.Detached {
		warnings = append(warnings, unit+" is no longer among the workload's units, but has its network and its identity until you run `systemctl restart "+unit+"`")
	}
	if routing.Dropped && !n.blocked {
		warnings = append(warnings, "the host's firewall drops some of the connections that are forwarded to its workloads; "+firewallFix)
	}
	if routing.CallsDropped && !n.blocked {
		warnings = append(warnings, "the host's firewall drops calls that its workloads make; "+callsFix)
	}
	for _, port := range m.setup.settings().LoopbackPorts {
		if m.host.ownsPort(port) {
			warnings = append(warnings, fmt.Sprintf("port %d of the host's loopback is not relayed, since it is the agent's or a sidecar's; remove it from loopbackPorts", port))
		}
	}
	return slices.DeleteFunc(warnings, func(warning string) bool { return warning == "" })
}

// describeWorkload is nil for a whole host.
func (m *member) describeWorkload() *control.Workload {
	if m.setup.Name == "" {
		return nil
	}
	shown := &control.Workload{
		Name: m.setup.Name, Units: append([]string{}, m.setup.settings().Units...), RestartUnits: []string{}, Forwards: []capture.Forward{},
		Leaving: m.undeclared(), LeaveError: strings.Join(texts(m.exit.err), ""),
	}
	if m.stored != nil {
		network := m.stored.Network(m.setup.Name)
		shown.Address, shown.Forwards = network.Address().String(), append(shown.Forwards, network.Forwards...)
	}
	for _, unit := range m.network.units {
		if unit.Outside || unit.AsksHost {
			shown.RestartUnits = append(shown.RestartUnits, unit.Name)
		}
	}
	return shown
}
