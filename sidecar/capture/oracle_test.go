package capture_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab/netns"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/sidecar/capture"
)

func some[T any](random *rand.Rand, oneIn int, items ...T) (chosen []T) {
	for _, item := range items {
		if random.IntN(oneIn) == 0 {
			chosen = append(chosen, item)
		}
	}
	return chosen
}

func one[T any](random *rand.Rand, items ...T) T { return items[random.IntN(len(items))] }

func randomSettings(random *rand.Rand) *onboardingv1.Capture {
	ranges := []string{"10.64.0.0/11", "10.64.1.0/24", "10.96.0.0/13", "10.96.0.9/32", "10.0.0.0/8", "fd40::/13", "fd40:1::/32", "fd48::9/128", "fd00::/8"}
	return &onboardingv1.Capture{
		InboundPorts:          some(random, 2, ports()...),
		ExcludeInboundPorts:   some(random, 6, ports()...),
		OutboundRanges:        one(random, everything().GetOutboundRanges(), some(random, 3, ranges...)),
		ExcludeOutboundRanges: some(random, 7, ranges...),
		OutboundPorts:         some(random, 5, ports()...),
		ExcludeOutboundPorts:  some(random, 6, ports()...),
		ExcludeInterfaces:     some(random, 5, "eth1", "virt0"),
		VirtualInterfaces:     some(random, 2, "virt0"),
	}
}

func istioFlags(s *onboardingv1.Capture) string {
	list := func(items any) string { return strings.ReplaceAll(strings.Trim(fmt.Sprint(items), "[]"), " ", ",") }
	return fmt.Sprintf("-u %d -b '%s' -d '%s' -i '%s' -x '%s' -q '%s' -o '%s' -c '%s' -k '%s'", proxyUID,
		list(s.GetInboundPorts()), list(s.GetExcludeInboundPorts()), strings.Replace(list(s.GetOutboundRanges()), "0.0.0.0/0,::/0", "*", 1),
		list(s.GetExcludeOutboundRanges()), list(s.GetOutboundPorts()), list(s.GetExcludeOutboundPorts()), list(s.GetExcludeInterfaces()), list(s.GetVirtualInterfaces()))
}

type connection struct {
	from   string
	uid    int
	source net.Addr
	to     netip.Addr
	port   uint32
	// local is whether it goes to one of the host's own addresses.
	local bool
}

func randomConnection(random *rand.Rand) connection {
	c := connection{from: one(random, "host", "host", "host", "world", "guest"), port: one(random, ports()...)}
	own, far := []string{"10.0.0.2", "10.1.0.2", "fd00::2", "fd01::2"}, []string{"10.64.0.9", "10.64.1.9", "10.96.0.9", "10.112.0.9", "fd40::9", "fd40:1::9", "fd48::9"}
	c.local = c.from == "world" || random.IntN(3) == 0
	if c.from == "host" {
		c.uid = one(random, 0, appUID, proxyUID)
		own, far = append(own, "127.0.0.1", "::1"), append(far, "169.254.77.1")
	}
	c.to = netip.MustParseAddr(one(random, far...))
	if c.local {
		c.to = netip.MustParseAddr(one(random, own...))
	}
	if c.uid == proxyUID && c.local && random.IntN(3) == 0 {
		c.source = &net.TCPAddr{IP: net.ParseIP(map[bool]string{true: "127.0.0.6", false: "::6"}[c.to.Is4()])}
	}
	return c
}

func (c connection) through(n *network) string {
	from := map[string]*netns.Namespace{"host": n.host, "world": n.world, "guest": n.guest}[c.from]
	return n.reach(from, &net.Dialer{LocalAddr: c.source}, c.uid, netip.AddrPortFrom(c.to, uint16(c.port)).String())
}

// difference is the list in docs/networking.md. Given where Istio sends a
// connection, it says why and where we do otherwise.
func difference(s *onboardingv1.Capture, c connection, istio string) (why, ours string) {
	within := func(ranges []string) bool {
		return slices.ContainsFunc(ranges, func(r string) bool { return netip.MustParsePrefix(r).Contains(c.to) })
	}
	excluded := c.port == 22 || slices.Contains(s.GetExcludeInboundPorts(), c.port)
	declared := slices.Contains(s.GetInboundPorts(), c.port) && !excluded
	switch {
	case c.from == "guest" && len(s.GetVirtualInterfaces()) > 0:
		const why = "a virtual interface follows the same rules as the host"
		open := !slices.Contains(s.GetExcludeInterfaces(), "virt0")
		exempt := c.port == 53 || slices.Contains(s.GetExcludeOutboundPorts(), c.port) || within(s.GetExcludeOutboundRanges())
		switch {
		case c.local && open && declared:
			return why, "inbound"
		case c.local:
			return why, "application"
		case open && !exempt && (istio == "outbound" || slices.Contains(s.GetOutboundPorts(), c.port)):
			return why, "outbound"
		}
		return why, "world"
	case istio == "inbound" && !c.local:
		return "forwarded traffic is not inbound", "world"
	case istio == "inbound" && c.from != "host" && excluded:
		return "SSH and excluded ports are never inbound", "application"
	case c.uid == proxyUID && c.local && c.source == nil && !c.to.IsLoopback() && declared:
		return "the sidecar's call to its own host follows the inbound ports", "inbound"
	case istio == "inbound" && c.uid == proxyUID:
		return "the sidecar's call to its own host follows the inbound ports", "application"
	case istio == "outbound" && (c.port == 53 || c.to.IsLinkLocalUnicast()):
		return "DNS and metadata are never outbound", "world"
	}
	return "", ""
}

func TestConnectionsGoWhereIstioSendsThem(t *testing.T) {
	t.Parallel()
	pilotAgent := programs.Need(t, "pilot-agent")
	programs.Need(t, "iptables-nft")
	ours, theirs := newNetwork(t), newNetwork(t)
	random, seen := rand.New(rand.NewPCG(1, 2)), map[string]int{}
	for range 24 {
		settings := randomSettings(random)
		theirs.host.Shell("nft flush ruleset; env -i PATH=\"$PATH\" CLOUD_PLATFORM=none " + pilotAgent + " istio-iptables --dual-stack --force-iptables-binary nft " + istioFlags(settings))
		ours.keep(rulesFor(t, settings, capture.Settings{})).stop()
		for range 150 {
			c := randomConnection(random)
			istio, got := c.through(theirs), c.through(ours)
			why, want := difference(settings, c, istio)
			if got != cmp.Or(want, istio) {
				t.Fatalf("with %s\n%+v reached %s; under Istio %s (%s)", istioFlags(settings), c, got, istio, why)
			}
			if got == istio {
				why = fmt.Sprintf("the same: %s, IPv%d", got, map[bool]int{true: 4, false: 6}[c.to.Is4()])
			}
			seen[why]++
		}
	}
	t.Log(seen)
	// Four destinations in two families, and five differences.
	if len(seen) != 13 {
		t.Errorf("the connections did not cover every outcome: %v", seen)
	}
}
