package capture

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const (
	chainHostPorts  = "host-ports"
	chainNeighbours = "neighbours"
	chainForward    = "forward"
	chainForwarded  = "forwarded"
	// translatedBit is IPS_DST_NAT, of a connection's status.
	translatedBit = 1 << 5
	// callRule is the place of the rule that counts the workloads' calls, in both chains that have it.
	callRule = 2
)

// Forwarding keeps the table by which a host leads its ports to its several workloads.
type Forwarding struct {
	requests, calls blockage
}

// Drops says what another firewall has dropped since the last of its kind that got through.
type Drops struct {
	// Dropped is of connections to a workload, and CallsDropped of those from one. firewalld drops only the second kind.
	Dropped, CallsDropped bool
}

// Keep puts the table in force in the caller's network namespace. uplinks are the interfaces that forward only because the
// agent has asked them to.
func (k *Forwarding) Keep(workloads []Workload, uplinks []string) (Drops, error) {
	found, err := keepTable(planForwarding(workloads, uplinks))
	return Drops{
		Dropped:      k.requests.observe(found.packets(chainForward, 0), found.packets(chainForwarded, 0)),
		CallsDropped: k.calls.observe(found.packets(chainForward, callRule), found.packets(chainForwarded, callRule)),
	}, err
}

// HasForwarding reports whether the caller's network namespace has the table.
func HasForwarding() bool {
	tables, _ := connect().ListTablesOfFamily(nftables.TableFamilyIPv4)
	return slices.ContainsFunc(tables, func(t *nftables.Table) bool { return t.Name == workloadsTable })
}

// RemoveForwarding removes the table.
func RemoveForwarding() error {
	conn := connect()
	drop(conn, newWorkloadsTable())
	return conn.Flush()
}

func planForwarding(workloads []Workload, uplinks []string) []chain {
	f, anyLink, translated := ipv4(), LinkPrefix+"+", tracked(expr.CtKeySTATUS, translatedBit)
	var ports, sources []rule
	for _, w := range workloads {
		for _, forward := range w.Forwards {
			ports = append(ports, when(toPort(forward.HostPort), translateTo(w.Address(), forward.Port)))
		}
		// The workload's own table says the same, but root in there could change that one.
		sources = append(sources, each(w.forbidden(), func(p netip.Prefix) rule { return when(arrivesBy(w.Link()), f.to(p)) }, discard())...)
		sources = append(sources, when(arrivesBy(w.Link()), f.from(single(w.Address())), pass()))
	}
	request := when(leavesBy(anyLink), translated, isTCP(), opening(expr.CmpOpEq), count())
	call := when(arrivesBy(anyLink), isTCP(), opening(expr.CmpOpEq), count())
	return []chain{
		{name: chainHostPorts, rules: ports},
		{name: chainNeighbours, rules: neighbourRules()},
		{name: "sources", hook: filterHook(nftables.ChainHookPrerouting, *nftables.ChainPriorityRaw),
			rules: append(sources, when(arrivesBy(anyLink), discard()))},
		{name: chainPrerouting, hook: lateNATHook(nftables.ChainHookPrerouting), rules: append(onlyNewTCP(), when(toThisHost(), goTo(chainHostPorts)))},
		{name: chainOutput, hook: lateNATHook(nftables.ChainHookOutput),
			rules: append(onlyNewTCP(), when(f.to(f.loopback), pass()), when(toThisHost(), goTo(chainHostPorts)))},
		// The host must not become a router, nor show the workloads' addresses to its neighbours.
		{name: chainForward, hook: filterHook(nftables.ChainHookForward, natPriority), rules: append([]rule{
			request, when(translated, pass()), call, when(established(), pass()), when(leavesBy(anyLink), discard()),
		}, each(uplinks, arrivesBy, discard())...)},
		// What this counts has passed every other firewall.
		{name: chainForwarded, hook: filterHook(nftables.ChainHookForward, deliveryPriority), rules: []rule{request, when(translated, pass()), call}},
		{name: "postrouting", hook: natHook(nftables.ChainHookPostrouting), rules: []rule{
			when(f.from(single(Gateway())), pass()),
			when(f.from(PrivateRange()), leavesBy(anyLink), goTo(chainNeighbours)),
			when(f.from(PrivateRange()), rule{&expr.Masq{}}),
		}},
	}
}

// neighbourRules make a call between two workloads come from the address that it went to, which is the one that policies know.
// The nftables library can write this rule and cannot read it back, so it has a chain to itself.
func neighbourRules() []rule {
	return []rule{{
		&expr.Ct{Key: expr.CtKeyDST, Register: 1},
		&expr.NAT{Type: expr.NATTypeSourceNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: 1, RegAddrMax: 1},
	}}
}

// lateNATHook comes after the usual priority, so that a workload takes no port from a port forward of the host's, which has no listener to show it.
func lateNATHook(number *nftables.ChainHook) hook {
	return hook{kind: nftables.ChainTypeNAT, number: *number, priority: *nftables.ChainPriorityNATDest + 10}
}

func translateTo(address netip.Addr, port uint16) rule {
	return rule{
		&expr.Immediate{Register: 1, Data: address.AsSlice()},
		&expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, port)},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: 1, RegAddrMax: 1, RegProtoMin: 2, RegProtoMax: 2, Specified: true},
	}
}
