package sockets

import (
	"net/netip"
	"testing"
)

func TestAnotherAccountCannotAnswerForTheSidecar(t *testing.T) {
	const sidecar, other = 1, 2
	on := func(address string, uid uint32) Listener {
		return Listener{At: netip.AddrPortFrom(netip.MustParseAddr(address), 15000), UID: uid}
	}
	for name, c := range map[string]struct {
		listeners  []Listener
		ipv4, ipv6 bool
	}{
		"nobody":                       {},
		"the sidecar, on IPv4":         {listeners: []Listener{on("127.0.0.1", sidecar), on("::", other)}, ipv4: true},
		"the sidecar, on both":         {listeners: []Listener{on("::", sidecar)}, ipv4: true, ipv6: true},
		"another, in the other family": {listeners: []Listener{on("::", sidecar), on("127.0.0.1", other)}, ipv6: true},
		"another alone":                {listeners: []Listener{on("0.0.0.0", other)}},
	} {
		if ipv4, ipv6 := ownedBy(sidecar, on("127.0.0.1", 0).At, c.listeners), ownedBy(sidecar, on("::1", 0).At, c.listeners); ipv4 != c.ipv4 || ipv6 != c.ipv6 {
			t.Errorf("%s: IPv4 is %t and IPv6 %t", name, ipv4, ipv6)
		}
	}
}
