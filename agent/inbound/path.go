// Package inbound finds out whether a request from the mesh would reach the
// application: whether Envoy listens where it arrives, and whether the
// application listens where Envoy sends it.
package inbound

import (
	"maps"
	"net/netip"
	"slices"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/configdump"
)

// Path is the way that requests take through a host.
type Path struct {
	Sidecar *onboardingv1.Sidecar
	// Address is the host's own address, at which requests arrive.
	Address netip.Addr
	// Routed are the ports to which the mesh sends requests, and Captured those that the rules hand to Envoy.
	Routed, Captured []uint16
	// Envoy is nil until Envoy has answered, and always without Envoy.
	Envoy *configdump.Inbound
}

// Finding is something that keeps requests from the application. The zero value means that there is nothing.
type Finding struct {
	// Message is worded "cause; fix".
	Message string
	// Total says that no request can succeed.
	Total bool
}

// Target is where requests for a port end up.
type Target struct {
	// At is not valid for a Unix socket.
	At netip.AddrPort
	// Passthrough says that Envoy dials it from the source address that it has for captured ports.
	Passthrough bool
}

func (p Path) explicit() bool { return p.Sidecar.GetMode() == onboardingv1.Mode_MODE_EXPLICIT }

func (p Path) endpoints() map[uint16]netip.AddrPort {
	if p.Envoy == nil {
		return nil
	}
	return p.Envoy.Endpoints
}

func (p Path) target(port uint16) Target {
	if endpoint, set := p.endpoints()[port]; set {
		return Target{At: endpoint}
	}
	return Target{At: netip.AddrPortFrom(p.Address, port), Passthrough: slices.Contains(p.Captured, port)}
}

// ProbeTarget returns where a probe of a port must go to meet what requests meet. The port may be
// the one at which they arrive, or the one to which a Sidecar resource sends them. If the path
// has no say, as for an application's separate health port in explicit mode, the address is not valid.
func (p Path) ProbeTarget(port uint16) Target {
	endpoints := p.endpoints()
	if endpoints[port].IsValid() {
		return Target{At: endpoints[port]}
	}
	for _, arrival := range slices.Sorted(maps.Keys(endpoints)) {
		if endpoint := endpoints[arrival]; endpoint.IsValid() && endpoint.Port() == port {
			return Target{At: endpoint}
		}
	}
	if p.explicit() {
		return Target{}
	}
	return Target{At: netip.AddrPortFrom(p.Address, port), Passthrough: slices.Contains(p.Captured, port)}
}
