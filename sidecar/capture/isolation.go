package capture

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"mesh.internal/onboarding/sidecar/relay"
)

// Isolate keeps the table of a workload's own namespace, which must be the caller's. A flush of the host's rules does not reach it.
// Queries to the host's nameservers go to the relay, as do connections to the listed ports of the host's loopback.
func (w Workload) Isolate(sidecarUID uint32, nameservers []netip.Addr) error {
	f := ipv4()
	var relayed, allowed []rule
	for _, server := range slices.DeleteFunc(slices.Clone(nameservers), netip.Addr.Is6) {
		for _, protocol := range []byte{unix.IPPROTO_UDP, unix.IPPROTO_TCP} {
			asks := when(toPortOf(protocol, 53), f.to(single(server)))
			relayed = append(relayed, when(asks, ownedBy(sidecarUID), redirectTo(relay.SidecarDNSPort)), when(asks, redirectTo(relay.DNSPort)))
		}
	}
	for _, port := range w.LoopbackPorts {
		relayed = append(relayed, when(toPort(port), f.to(single(relay.Localhost())), redirectTo(relay.LoopbackPort)))
	}
	for _, forward := range w.Forwards {
		allowed = append(allowed, when(toPort(forward.Port), pass()))
	}
	const prohibited = 13
	_, err := keepTable([]chain{
		// This comes before capture changes the port.
		{name: "arriving", hook: filterHook(nftables.ChainHookPrerouting, *nftables.ChainPriorityMangle), rules: slices.Concat(
			[]rule{when(arrivesBy("lo"), pass()), when(established(), pass())}, allowed, []rule{discard()},
		)},
		{name: "relay", hook: hook{kind: nftables.ChainTypeNAT, number: *nftables.ChainHookOutput, priority: *nftables.ChainPriorityNATDest}, rules: relayed},
		{name: "leaving", hook: filterHook(nftables.ChainHookOutput, *nftables.ChainPriorityFilter), rules: append(
			[]rule{when(f.to(single(w.Address())), pass())},
			each(w.forbidden(), f.to, rule{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: prohibited}})...,
		)},
	})
	return err
}
