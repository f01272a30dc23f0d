package capture

import (
	"fmt"
	"net/netip"
	"slices"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// maxRouted bounds the ports that are captured because the mesh routes to them, or once did.
const maxRouted = 1024

// Follow returns the next value of Host.Routed, given the last. A port stays
// when its Service is deleted, or that would open it to plaintext. It goes when
// it is excluded, or when the group lists its inbound ports itself.
func Follow(last []uint16, group *onboardingv1.Capture, own Settings) []uint16 {
	if group.GetOnlyInboundPorts() {
		return nil
	}
	now := sortedSet(validPorts(group.GetRoutedPorts()))
	// At the limit, ports that have no Service make way.
	ports := without(slices.Concat(now, without(last, now)), excludedInbound(group, own))
	return sortedSet(ports[:min(len(ports), maxRouted)])
}

// ReachesSidecar reports whether every account's calls to all of a range are captured, ports aside.
func ReachesSidecar(to netip.Prefix, group *onboardingv1.Capture, own Settings) bool {
	ranges := func(texts []string) []netip.Prefix { return convert(new([]error), texts, netip.ParsePrefix) }
	covers := func(p netip.Prefix) bool { return p.Bits() <= to.Bits() && p.Overlaps(to) }
	return len(own.IncludeUsers)+len(own.ExcludeUsers) == 0 && slices.ContainsFunc(ranges(group.GetOutboundRanges()), covers) &&
		!slices.ContainsFunc(slices.Concat(ranges(group.GetExcludeOutboundRanges()), own.ExcludeOutboundRanges), to.Overlaps)
}

func excludedInbound(group *onboardingv1.Capture, own Settings) []uint16 {
	return slices.Concat(validPorts(group.GetExcludeInboundPorts()), own.ExcludeInboundPorts)
}

// validPorts is for lists whose bad items NewRules reports.
func validPorts(numbers []uint32) []uint16 {
	return without(convert(new([]error), numbers, parsePort), []uint16{0})
}

// bypassWarning names the ports that requests reach without passing the sidecar.
func (r Rules) bypassWarning(ports []uint16) string {
	const shown = 10
	list := fmt.Sprint(ports[:min(len(ports), shown)])
	if len(ports) > shown {
		list += fmt.Sprintf(" and %d more", len(ports)-shown)
	}
	fix := fmt.Sprintf("add them to the WorkloadGroup's template.ports, or annotate it with %s: \"2\" to capture up to %d such ports",
		onboardingv1.DefaultsAnnotation, maxRouted)
	if r.onlyListed {
		fix = "add them to the group's annotation traffic.sidecar.istio.io/includeInboundPorts, or to excludeInboundPorts if that is intended"
	}
	return "the mesh routes to ports " + list + ", which are not captured, so calls from sidecars fail there and plaintext gets in; " + fix
}
