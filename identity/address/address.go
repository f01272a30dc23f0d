// Package address finds the addresses at which others can reach the host, in a
// stable order of preference, and notices when they change.
package address

import (
	"cmp"
	"errors"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// ErrNone means that the host has no address that it could register.
var ErrNone = errors.New("the host has no routable address; bring an interface up, widen the interface filters, or set ONBOARDING_AGENT_ADDRESS")

// Filter chooses interfaces by name. One counts if some Include matches
// anywhere in its name, or there is no Include, and no Exclude does.
type Filter struct {
	Include, Exclude []*regexp.Regexp
}

func (f Filter) admits(name string) bool {
	matches := func(pattern *regexp.Regexp) bool { return pattern.MatchString(name) }
	return (len(f.Include) == 0 || slices.ContainsFunc(f.Include, matches)) && !slices.ContainsFunc(f.Exclude, matches)
}

// candidate is an address of an interface that is up.
type candidate struct {
	ip   netip.Addr
	link link
	// metric is that of the best default route by the interface, or noRoute.
	metric uint64
	// secondary is set for an alias, or an address that may move between hosts.
	secondary bool
	// waning is set for an IPv6 privacy address, and for a deprecated one.
	waning bool
}

const noRoute = 1 << 32

// link is a network interface.
type link struct {
	index    uint32
	name     string
	loopback bool
	// bridge is set for the kinds of interface that lead to the host's own containers and guests.
	bridge bool
}

// choose orders the usable candidates, best first. The order depends on
// nothing that a reboot changes.
func choose(candidates []candidate, filter Filter) []netip.Addr {
	// Unless the owner names interfaces, a bridge counts only if it leads out of the host.
	guessing := len(filter.Include) == 0
	candidates = slices.DeleteFunc(slices.Clone(candidates), func(c candidate) bool {
		return !c.ip.IsGlobalUnicast() || !filter.admits(c.link.name) ||
			guessing && (c.link.loopback || c.link.bridge && c.metric == noRoute)
	})
	if slices.ContainsFunc(candidates, func(c candidate) bool { return !c.waning }) {
		candidates = slices.DeleteFunc(candidates, func(c candidate) bool { return c.waning })
	}
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(
			falseFirst(a.metric == noRoute, b.metric == noRoute),
			falseFirst(a.ip.Is6(), b.ip.Is6()),
			cmp.Compare(a.metric, b.metric),
			strings.Compare(a.link.name, b.link.name),
			falseFirst(a.secondary, b.secondary),
			a.ip.Compare(b.ip),
		)
	})
	var chosen []netip.Addr
	for _, c := range candidates {
		if !slices.Contains(chosen, c.ip) {
			chosen = append(chosen, c.ip)
		}
	}
	return chosen
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

// Public reports whether an address can be routed on the internet.
func Public(ip netip.Addr) bool {
	carrierNAT := netip.MustParsePrefix("100.64.0.0/10")
	return ip.IsGlobalUnicast() && !ip.IsPrivate() && !carrierNAT.Contains(ip)
}

// Typed gives the host's own addresses their types, keeping their order. Each
// is a VPC address, since private networks use public ranges too, and a public
// one is also an INTERNET address.
func Typed(ips []netip.Addr) []*onboardingv1.Address {
	var vpc, internet []*onboardingv1.Address
	for _, ip := range ips {
		vpc = append(vpc, &onboardingv1.Address{Ip: ip.String(), Type: onboardingv1.Address_TYPE_VPC})
		if Public(ip) {
			internet = append(internet, &onboardingv1.Address{Ip: ip.String(), Type: onboardingv1.Address_TYPE_INTERNET})
		}
	}
	return append(vpc, internet...)
}
