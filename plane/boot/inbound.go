package boot

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/routes"
)

// maxRoutedPorts is well below the 1,024 that an agent keeps, since it also remembers the ports of earlier routes.
const maxRoutedPorts = 256

func declaredPorts(ports map[string]uint32) []uint32 {
	return slices.Compact(slices.Sorted(maps.Values(ports)))
}

// arrivals is the Capture of explicit mode. An agent checks it though it captures
// nothing, so it leaves out what would have one refuse a group that works.
func arrivals(declared []uint32) *onboardingv1.Capture {
	valid := slices.DeleteFunc(declared, func(port uint32) bool { return port == 0 || port > math.MaxUint16 })
	return &onboardingv1.Capture{InboundPorts: valid[:min(len(valid), maxListItems)]}
}

// Workload returns what the group says that bears on its hosts' routes.
func (t *Template) Workload() routes.Workload {
	list, set := annotations(t.group)[includeInboundPorts]
	return routes.Workload{
		CallsOnly:       set && strings.TrimSpace(list) == "",
		ProbedProxyless: t.config.GetSidecar().GetMode() == onboardingv1.Mode_MODE_PROXYLESS && t.config.GetProbe() != nil,
	}
}

// CaptureWarnings names the ports to which the mesh sends requests, but which a host does not capture.
func (t *Template) CaptureWarnings(routed []uint32, running *onboardingv1.SidecarState) []string {
	settings := t.config.GetCapture()
	if !running.GetInjected() {
		settings = t.uninjected.capture
	}
	if t.config.GetSidecar().GetMode() != onboardingv1.Mode_MODE_TRANSPARENT || running.GetGeneration() == "" {
		return nil
	}
	fix := "list them in the group's template.ports"
	switch {
	case settings.GetOnlyInboundPorts():
		fix = "add them to the group's annotation " + includeInboundPorts + ", or to " + trafficPrefix + "excludeInboundPorts if that is meant"
	case running.GetDefaults() > onboardingv1.FirstDefaults:
		routed = routed[min(len(routed), maxRoutedPorts):]
		fix = fmt.Sprintf("the limit is %d ports, so ", maxRoutedPorts) + fix
	}
	missed := slices.DeleteFunc(slices.Clone(routed), func(port uint32) bool {
		return slices.Contains(settings.GetInboundPorts(), port) || slices.Contains(settings.GetExcludeInboundPorts(), port)
	})
	if len(missed) == 0 {
		return nil
	}
	const shown = 8
	list := fmt.Sprint(missed[:min(len(missed), shown)])
	if len(missed) > shown {
		list += fmt.Sprintf(" and %d more", len(missed)-shown)
	}
	return []string{fmt.Sprintf("the mesh sends requests to ports %s, which are not captured, so mutual TLS fails there and plaintext reaches the application; %s", list, fix)}
}
