package preflight

import (
	"fmt"
	"net/netip"
	"slices"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/sidecar/account"
	"mesh.internal/onboarding/sidecar/tunnel"
)

const sshPort, dnsPort, tunnelPort = 22, 53, 15012

// judgePorts sorts the listeners by what capture would do to them.
func (r *Report) judgePorts(plan Plan) {
	var reachable, loopback []string
	for _, l := range r.Facts.Listeners {
		switch fix := wayOut(l, plan.Settings.Sidecar); {
		case plan.Joined && (l.User == account.Sidecar || slices.Contains([]string{"envoy", "pilot-agent", "onboarding-agen"}, l.Program)): // The kernel keeps 15 bytes of a name.
		case plan.Joined && l.Port == tunnelPort: // Without root, the agent's own socket has no name.
		case fix != "":
			r.fail(TopicHeldPort, fmt.Sprintf("the sidecar needs port %d, which is held by %s", l.Port, l), fix)
		case l.Port == sshPort || l.Program == "sshd" || l.Program == "dropbear" || slices.Contains(plan.Settings.Capture.ExcludeInboundPorts, l.Port):
		case !l.Address.IsLoopback():
			reachable = append(reachable, l.String())
		// Most hosts have a resolver on loopback, and it is nobody's application.
		case l.Port != dnsPort && !slices.ContainsFunc(r.Facts.Listeners, func(other Listener) bool { return other.Port == l.Port && !other.Address.IsLoopback() }):
			loopback = append(loopback, l.String())
		}
	}
	if len(reachable) > 0 {
		r.warn(TopicInbound, "where the mesh routes to "+some(reachable)+", every caller will seem to come from 127.0.0.6",
			"allow 127.0.0.6, with a password, wherever callers are listed by address, as in pg_hba.conf, and check that no rule trusts 127.0.0.0/8. Or spare the port with capture.excludeInboundPorts")
	}
	if len(loopback) > 0 {
		r.warn(TopicLoopback, "the mesh cannot reach what listens on loopback only: "+some(loopback),
			"if one of these is the application, have it listen on the host's address or on 0.0.0.0")
	}
}

// wayOut returns the fix for a listener that is in the sidecar's way, or nothing if it is not.
func wayOut(l Listener, sidecar config.Sidecar) string {
	switch l.Port {
	case sidecar.StatusPort:
		return "stop that program, or set sidecar.statusPort to a free port"
	case sidecar.AdminPort:
		// Envoy binds this one to localhost alone.
		if l.Address.IsUnspecified() || l.Address == netip.IPv6Loopback() || l.Address == netip.AddrFrom4([4]byte{127, 0, 0, 1}) {
			return "stop that program, or set sidecar.adminPort to a free port"
		}
	case tunnelPort:
		if l.Address.IsUnspecified() || l.Address == netip.MustParseAddrPort(tunnel.Address(sidecar.StatusPort)).Addr() {
			return "stop that program, or move it to another port"
		}
	case 15001, 15006, 15021, 15090:
		return "stop that program, or move it to another port"
	}
	return ""
}
