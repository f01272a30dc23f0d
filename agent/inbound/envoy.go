package inbound

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/configdump"
)

// shownPorts keeps a message within what a registration holds.
const shownPorts = 3

// CheckEnvoy says where Envoy does not listen. rejected is its reason for rejecting configuration, if it does.
func (p Path) CheckEnvoy(rejected string) Finding {
	switch {
	case p.Envoy == nil:
	case p.explicit():
		return p.checkIngress(rejected)
	// A port's own filter chain is not waited for, since istiod may send it only once the entry is healthy.
	case p.Sidecar.GetMode() == onboardingv1.Mode_MODE_TRANSPARENT && !p.Envoy.Captures:
		return Finding{Total: true, Message: "Envoy has no listener for captured requests on port 15006; " +
			"look for an EnvoyFilter that removes the listener virtualInbound, or a proxyInboundListenPort in the mesh config"}
	}
	return Finding{}
}

// NeedsSidecarResource recognises what Envoy rejects in explicit mode with no Sidecar
// resource: istiod then has it bind every port of the mesh on loopback, and some are taken.
func NeedsSidecarResource(rejected string) bool {
	return strings.Contains(rejected, "cannot bind '127.0.0.1:")
}

func (p Path) checkIngress(rejected string) Finding {
	missing := slices.DeleteFunc(slices.Clone(p.Routed), func(port uint16) bool { return slices.Contains(p.Envoy.Ports, port) })
	switch {
	case len(p.Envoy.Ports) == 0 && (len(missing) > 0 || NeedsSidecarResource(rejected)):
		return Finding{Total: true, Message: "explicit mode needs a Sidecar resource, and Envoy has no listener from one; apply this: " + p.sidecarResource(missing)}
	case len(missing) > 0:
		return Finding{Total: len(missing) == len(p.Routed), Message: fmt.Sprintf(
			"Envoy has no listener on %s, to which the mesh sends requests; add that to the ingress of the group's Sidecar resource", portList(missing))}
	}
	return Finding{}
}

// sidecarResource returns a manifest that fits on one line.
func (p Path) sidecarResource(ports []uint16) string {
	env := p.Sidecar.GetEnvironment()
	var ingress []string
	for _, port := range ports[:min(len(ports), shownPorts)] {
		ingress = append(ingress, fmt.Sprintf(`{port: {number: %d, protocol: %s}, defaultEndpoint: "127.0.0.1:%[1]d"}`,
			port, protocol(env["ISTIO_META_POD_PORTS"], port)))
	}
	var labels map[string]string
	_ = json.Unmarshal([]byte(env["ISTIO_METAJSON_LABELS"]), &labels)
	key := "app"
	if labels[key] == "" {
		key = "service.istio.io/canonical-name"
	}
	return fmt.Sprintf(`{apiVersion: networking.istio.io/v1, kind: Sidecar, metadata: {name: %q, namespace: %q}, spec: {workloadSelector: {labels: {%s: %q}}, `+
		`ingress: [%s], egress: [{bind: %s, port: {number: 8080, protocol: HTTP}, hosts: ["*/*"]}]}}`,
		env["ISTIO_META_WORKLOAD_NAME"], p.Sidecar.GetNamespace(), key, labels[key], strings.Join(ingress, ", "), configdump.ExplicitAddress)
}

// protocol reads a port's protocol from its name in the group, as Istio does.
func protocol(podPorts string, number uint16) string {
	var ports []struct {
		Name   string `json:"name"`
		Number uint16 `json:"containerPort"`
	}
	_ = json.Unmarshal([]byte(podPorts), &ports)
	for _, port := range ports {
		name, _, _ := strings.Cut(strings.ToUpper(port.Name), "-")
		if port.Number == number && slices.Contains([]string{"HTTP", "HTTP2", "GRPC"}, name) {
			return name
		}
	}
	return "TCP"
}

func portList(ports []uint16) string {
	if len(ports) == 1 {
		return fmt.Sprint("port ", ports[0])
	}
	list := "ports " + strings.ReplaceAll(strings.Trim(fmt.Sprint(ports[:min(len(ports), shownPorts)]), "[]"), " ", ", ")
	if len(ports) > shownPorts {
		list += fmt.Sprintf(" and %d more", len(ports)-shownPorts)
	}
	return list
}
