package routes

import (
	"fmt"
	"maps"
	"math"
	"slices"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// Forwards returns the host's ports that must lead to one of its several workloads, and warns of the routes that cannot.
// own are the group's ports, for which the routes were found, and onHost the entry's, which have the same names.
func (r Routes) Forwards(own, onHost map[string]uint32) (forwards []*onboardingv1.Forward, warnings []string) {
	for _, name := range slices.Sorted(maps.Keys(own)) {
		forwards = append(forwards, &onboardingv1.Forward{Name: name, HostPort: onHost[name], Port: own[name]})
	}
	warn := func(format string, args ...any) {
		if warning := fmt.Sprintf(format, args...); len(warnings) < maxWarnings && !slices.Contains(warnings, warning) {
			warnings = append(warnings, warning)
		}
	}
	for _, each := range r {
		leads := func(f *onboardingv1.Forward) bool {
			return f.GetHostPort() == each.target && f.GetPort() == each.target
		}
		moved := slices.IndexFunc(forwards, func(f *onboardingv1.Forward) bool {
			return f.GetPort() == each.target || f.GetHostPort() == each.target
		})
		switch {
		case each.headless || each.needsAddress:
		case each.target == 0:
			warn("%s %s has the targetPort %q, which the group lacks, so istiod gives the sidecar none of its Services' ports; add it to template.ports",
				each.kind, each.service, each.name)
		case own[each.name] != 0, slices.ContainsFunc(forwards, leads):
		case moved >= 0:
			warn("%s %s sends requests to port %d of the host, which does not lead to that port of this workload, since Istio maps ports only by name; name that port of the %[1]s %[4]q",
				each.kind, each.service, each.target, forwards[moved].GetName())
		default:
			forwards = append(forwards, &onboardingv1.Forward{HostPort: each.target, Port: each.target})
		}
		// istiod knows the sidecar by its private address, which no entry has, and then looks only at Services.
		if each.kind == KindServiceEntry && each.target != 0 && !r.byService(each.target) {
			warn("only ServiceEntry %s reaches port %d, so Envoy must guess its protocol, which fails if the server speaks first; add a Service with that targetPort, or an ingress to a Sidecar resource",
				each.service, each.target)
		}
	}
	forwards = slices.DeleteFunc(forwards, func(f *onboardingv1.Forward) bool { return f.GetPort() == 0 || f.GetPort() > math.MaxUint16 })
	if len(forwards) > onboardingv1.MaxForwards {
		warnings = append(warnings, fmt.Sprintf("the group and its Services name %d ports, and a workload gets only the first %d; remove some",
			len(forwards), onboardingv1.MaxForwards))
	}
	return forwards[:min(len(forwards), onboardingv1.MaxForwards)], warnings
}
