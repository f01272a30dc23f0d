package capture

import (
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// socketMark exempts a socket from capture. It avoids the bits that
// kube-proxy, Calico, Cilium, Tailscale and AWS's CNI test.
const socketMark = 0x4f

// Dialer returns a dialer whose connections and DNS queries are never
// captured, though those of root's other programs are.
func Dialer() *net.Dialer {
	plain := &net.Dialer{Control: mark}
	return &net.Dialer{Control: mark, Resolver: &net.Resolver{PreferGo: true, Dial: plain.DialContext}}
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

func mark(_, _ string, conn syscall.RawConn) error {
	return conn.Control(func(fd uintptr) {
		// This fails only without CAP_NET_ADMIN, and then the agent captures nothing.
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, socketMark) //nolint:gosec // A descriptor fits.
	})
}
