package host

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// ownBehind returns the address at which requests for a given one arrive, if that is not the host's own.
func ownBehind(given netip.Addr, found []*onboardingv1.Address) string {
	if isOwn(given) {
		return ""
	}
	for _, candidate := range found {
		if ip, err := netip.ParseAddr(candidate.GetIp()); err == nil && ip.Is4() == given.Is4() && isOwn(ip) {
			return ip.String()
		}
	}
	return ""
}

// isOwn asks the kernel, since the list of addresses leaves out loopback and the interfaces that the config excludes.
func isOwn(ip netip.Addr) bool {
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(ip, 0)))
	if err == nil {
		_ = conn.Close()
	}
	return !errors.Is(err, syscall.EADDRNOTAVAIL)
}

func (m *member) addressWarnings() []string {
	if local := m.local(); m.host.machine.behindNAT == "" || local == nil || local.Address != "" {
		return nil
	}
	return []string{fmt.Sprintf("%s is not an address of this host, so probes of it may fail; behind NAT, set connectedOver: INTERNET", m.host.options.Address)}
}
