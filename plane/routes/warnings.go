package routes

import (
	"fmt"
	"slices"
)

// maxWarnings leaves room for a host's other warnings.
const maxWarnings = 4

// Workload is what a group says of its hosts that bears on their routes.
type Workload struct {
	// CallsOnly is true if the hosts are meant to get no requests.
	CallsOnly bool
	// ProbedProxyless is true for a gRPC server with no Envoy, which must pass a probe.
	ProbedProxyless bool
}

// Warnings says where requests do not go as the reader of a Service would expect.
func (r Routes) Warnings(workload Workload) []string {
	if len(r) == 0 && !workload.CallsOnly {
		return []string{"no Service or ServiceEntry selects the host, so it gets no requests; if it should, give the group's labels to a Service that is not headless. " +
			`If it only makes calls, annotate the group with traffic.sidecar.istio.io/includeInboundPorts: ""`}
	}
	var warnings []string
	for _, each := range r {
		if warning := r.warning(each, workload); warning != "" && len(warnings) < maxWarnings && !slices.Contains(warnings, warning) {
			warnings = append(warnings, warning)
		}
	}
	return warnings
}

func (r Routes) warning(of route, workload Workload) string {
	switch {
	case of.headless && slices.ContainsFunc(r, func(other route) bool { return other.kind == KindServiceEntry }):
	case of.headless:
		return fmt.Sprintf("Service %s is headless, so Istio gives it no hosts; give it a cluster IP, or, for callers that dial each replica's address, "+
			"give each replica a label of its own, and a ServiceEntry with that workloadSelector, its address in addresses and resolution: STATIC", of.service)
	case of.needsAddress:
		return fmt.Sprintf("%s %s sends the host nothing, because its entry has a DNS name; select it with a ServiceEntry that has resolution: DNS, or remove entry.dnsName on the host",
			of.kind, of.service)
	case of.target == 0:
		return fmt.Sprintf("%s %s sends the host nothing for targetPort %q, because the group has no port of that name; add it to template.ports",
			of.kind, of.service, of.name)
	case of.stated && of.fallback != 0 && of.target != of.fallback:
		// istiod also applies the override only once the entry is healthy, so until then the listener is on the wrong port.
		return fmt.Sprintf("the group's port %q overrides the targetPort of %s %s, so the host is called on %d and pods on %d; set that targetPort to %[4]d, or rename one of the two ports",
			of.name, of.kind, of.service, of.target, of.fallback)
	case workload.ProbedProxyless && !r.byService(of.target):
		return fmt.Sprintf("only %s %s reaches port %d, so istiod gives a proxyless server no listener there until its probe passes; add a Service with targetPort %[3]d",
			of.kind, of.service, of.target)
	}
	return ""
}
