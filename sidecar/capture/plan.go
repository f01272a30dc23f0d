package capture

import (
	"math"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// There is a table of this name for each family: one inet table would need Linux 5.2 for NAT.
const tableName = "onboarding-agent"

const (
	chainPrerouting  = "prerouting"
	chainOutput      = "output"
	chainDelivered   = "delivered"
	chainAdmin       = "admin-port"
	chainHBONE       = "hbone"
	chainClosed      = "closed"
	chainInbound     = "inbound"
	chainOutbound    = "outbound"
	chainToInbound   = "to-sidecar-inbound"
	chainToOutbound  = "to-sidecar-outbound"
	natPriority      = -110 // Ahead of the usual -100, so that no port forward lets plaintext past.
	deliveryPriority = math.MaxInt16
)

// chain is what one chain holds, in the plan or in the kernel.
type chain struct {
	name string
	// hook is the zero value for a chain that is only jumped to.
	hook  hook
	rules []rule
}

type hook struct {
	kind     nftables.ChainType
	number   nftables.ChainHook
	priority nftables.ChainPriority
	drops    bool
}

type rule []expr.Any

func when(parts ...rule) rule { return slices.Concat(parts...) }

func each[T any](items []T, match func(T) rule, then rule) []rule {
	rules := make([]rule, len(items))
	for i, item := range items {
		rules[i] = when(match(item), then)
	}
	return rules
}

// plan returns one family's table. A chain comes after those that it jumps to.
func plan(r Rules, f family) []chain {
	if r.closed {
		return planClosed(r)
	}
	chains := append(inboundChains(r), []chain{
		{name: chainToOutbound, rules: []rule{when(isTCP(), count(), redirectTo(r.outboundListener))}},
		// What these count has passed every other firewall. See blockage.
		{name: chainDelivered, hook: hook{kind: nftables.ChainTypeFilter, number: *nftables.ChainHookInput, priority: deliveryPriority}, rules: []rule{
			when(toPort(r.inboundListener), opening(expr.CmpOpEq), count()),
			when(toPort(r.outboundListener), opening(expr.CmpOpEq), count()),
		}},
	}...)
	if len(r.guardedPorts) > 0 {
		chains = append(chains, chain{name: chainAdmin, hook: hook{kind: nftables.ChainTypeFilter, number: *nftables.ChainHookOutput}, rules: guard(r, f)})
	}
	if r.hbone {
		// Ahead of NAT, so that a port is judged as the caller named it.
		chains = append(chains, chain{name: chainHBONE,
			hook: hook{kind: nftables.ChainTypeFilter, number: *nftables.ChainHookOutput, priority: natPriority - 1}, rules: confine(r, f)})
	}
	if r.Outbound {
		chains = append(chains, chain{name: chainOutbound, rules: byDestination(r, f)})
	}
	return append(chains,
		chain{name: chainPrerouting, hook: natHook(nftables.ChainHookPrerouting), rules: arriving(r)},
		chain{name: chainOutput, hook: natHook(nftables.ChainHookOutput), rules: leaving(r, f)},
	)
}

func inboundChains(r Rules) []chain {
	return []chain{
		{name: r.owner},
		{name: chainToInbound, rules: []rule{when(isTCP(), count(), redirectTo(r.inboundListener))}},
		{name: chainInbound, rules: each(r.inboundPorts, toPort, goTo(chainToInbound))},
	}
}

// guard keeps other accounts from Envoy's admin port, which listens on loopback and asks for no credential.
func guard(r Rules, f family) (rules []rule) {
	for _, port := range r.guardedPorts {
		dials := when(toPort(port), f.to(f.loopback), opening(expr.CmpOpEq))
		allowed := each(append([]uint32{0, r.proxyUID}, r.adminUsers...), func(uid uint32) rule { return when(dials, ownedBy(uid)) }, pass())
		rules = append(append(rules, allowed...), when(dials, refuse()))
	}
	return rules
}

// toAdminInUse works even while a draining Envoy holds the usual port, which its own pilot-agent must still reach.
func toAdminInUse(r Rules, f family) []rule {
	if r.movedAdmin == (MovedPort{}) {
		return nil
	}
	localhost := f.loopback
	if f == ipv4() {
		localhost = netip.MustParsePrefix("127.0.0.1/32")
	}
	dials := when(toPort(r.movedAdmin.From), f.to(localhost))
	return []rule{when(dials, ownedBy(r.proxyUID), pass()), when(dials, redirectTo(r.movedAdmin.To))}
}

// confine lets the sidecar hand requests only to the application. An HBONE caller names an address as well as a port.
func confine(r Rules, f family) []rule {
	handsOver := when(f.from(f.passthrough), isTCP(), opening(expr.CmpOpEq), ownedBy(r.proxyUID))
	return slices.Concat(
		[]rule{when(handsOver, f.to(f.loopback), refuse())},
		each(slices.Concat(r.inboundPorts, r.endpointPorts), func(port uint16) rule { return when(toPort(port), toThisHost()) }, pass()),
		[]rule{when(handsOver, refuse())},
	)
}

func natHook(number *nftables.ChainHook) hook {
	return hook{kind: nftables.ChainTypeNAT, number: *number, priority: natPriority}
}

// onlyNewTCP spares connections that are older than the rules. If the host did
// not track connections before, their next packet looks new to NAT.
func onlyNewTCP() []rule {
	return []rule{when(notTCP(), pass()), when(isTCP(), opening(expr.CmpOpNeq), pass())}
}

func arriving(r Rules) []rule {
	rules := slices.Concat(
		onlyNewTCP(),
		each(r.exemptInterfaces, arrivesBy, pass()),
		// What the host only forwards, as for its containers, is not the application's.
		[]rule{when(toThisHost(), goTo(chainInbound))},
	)
	if r.Outbound {
		rules = append(rules, each(r.virtualInterfaces, arrivesBy, goTo(chainOutbound))...)
	}
	return rules
}

func leaving(r Rules, f family) []rule {
	rules := slices.Concat(
		onlyNewTCP(),
		pastPortForwards(r, f),
		[]rule{when(marked(), pass())},
		toAdminInUse(r, f),
		each(r.exemptInterfaces, leavesBy, pass()),
		[]rule{
			// Envoy reaches the application from this address.
			when(f.from(f.passthrough), pass()),
			when(f.to(f.loopback), pass()),
			// A call through the mesh that Envoy routes back to this host is inbound like any other.
			when(leavesBy("lo"), ownedBy(r.proxyUID), goTo(chainInbound)),
			when(leavesBy("lo"), pass()),
			when(ownedBy(r.proxyUID), pass()),
		},
		each(r.exemptUsers, ownedBy, pass()),
	)
	switch {
	case !r.Outbound:
		return rules
	case len(r.outboundUsers) > 0:
		return append(rules, each(r.outboundUsers, ownedBy, goTo(chainOutbound))...)
	}
	return append(rules, goTo(chainOutbound))
}

// pastPortForwards covers probes too, which come from the sidecar's address. ::6 is routed like any other.
func pastPortForwards(r Rules, f family) []rule {
	if f != ipv4() {
		return nil
	}
	return each(r.publishedPorts, func(port uint16) rule { return when(f.from(f.passthrough), toPort(port)) }, f.keepDestination())
}

func byDestination(r Rules, f family) []rule {
	own := func(ranges []netip.Prefix) []netip.Prefix {
		return slices.DeleteFunc(slices.Clone(ranges), func(p netip.Prefix) bool { return p.Addr().Is4() != f.loopback.Addr().Is4() })
	}
	return slices.Concat(
		each(r.exemptPorts, toPort, pass()),
		each(own(r.exemptRanges), f.to, pass()),
		each(r.outboundPorts, toPort, goTo(chainToOutbound)),
		each(own(r.outboundRanges), f.to, goTo(chainToOutbound)),
	)
}
