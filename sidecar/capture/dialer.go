package capture

import (
	"net"
	"net/netip"

	"mesh.internal/onboarding/sidecar/sockets"
)

// Dialer returns a dialer whose connections and DNS queries are never
// captured, though those of root's other programs are.
func Dialer() *net.Dialer {
	plain := &net.Dialer{Control: sockets.Mark}
	return &net.Dialer{Control: sockets.Mark, Resolver: &net.Resolver{PreferGo: true, Dial: plain.DialContext}}
}

// DialerAsSidecar returns a Dialer whose connections to an address of this host come from where Envoy's do.
func DialerAsSidecar(to netip.Addr) *net.Dialer {
	dialer, f := Dialer(), ipv4()
	if to.Is6() {
		f = ipv6()
	}
	dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(f.passthrough.Addr(), 0))
	return dialer
}
