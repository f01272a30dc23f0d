package boot

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// environment returns the variables by which pilot-agent knows who it is.
func environment(group *networkingv1.WorkloadGroup, sidecar *onboardingv1.Sidecar, proxy proxyConfig, values injectorValues) map[string]string {
	env := maps.Clone(proxy.metadata)
	// Either would hand the entry over to istiod.
	delete(env, "ISTIO_META_AUTO_REGISTER_GROUP")
	delete(env, "ISTIO_META_WORKLOAD_ENTRY")

	maps.Copy(env, labelEnvironment(Labels(group, nil)))
	maps.Copy(env, map[string]string{
		"POD_NAMESPACE":            sidecar.GetNamespace(),
		"SERVICE_ACCOUNT":          sidecar.GetServiceAccount(),
		"TRUST_DOMAIN":             sidecar.GetTrustDomain(),
		"ISTIO_META_CLUSTER_ID":    values.clusterID(),
		"ISTIO_META_MESH_ID":       cmp.Or(proxy.meshID, values.Global.MeshID),
		"ISTIO_META_NETWORK":       group.Spec.GetTemplate().GetNetwork(),
		"ISTIO_META_WORKLOAD_NAME": group.Name,
		// This makes istiod send the table of names. No query is redirected.
		"ISTIO_META_DNS_CAPTURE": "true",
	})
	if ports := group.Spec.GetTemplate().GetPorts(); len(ports) > 0 {
		env["ISTIO_META_POD_PORTS"] = podPorts(ports)
	}
	switch sidecar.GetMode() {
	case onboardingv1.Mode_MODE_PROXYLESS:
		env["DISABLE_ENVOY"], env["ISTIO_META_GENERATOR"] = "true", "grpc"
		// Without Envoy the table never arrives, and pilot-agent would wait for it.
		env["ISTIO_META_DNS_CAPTURE"] = "false"
	case onboardingv1.Mode_MODE_EXPLICIT:
		env["ISTIO_META_INTERCEPTION_MODE"] = "NONE"
	default:
		env["ISTIO_META_INTERCEPTION_MODE"] = "REDIRECT"
	}
	return env
}

func labelEnvironment(labels map[string]string) map[string]string {
	encoded, _ := json.Marshal(labels)
	return map[string]string{
		"CANONICAL_SERVICE":     labels[canonicalNameLabel],
		"CANONICAL_REVISION":    labels[canonicalRevisionLabel],
		"ISTIO_METAJSON_LABELS": string(encoded),
	}
}

// podPorts names the protocol, without which istiod resolves no named target port.
func podPorts(ports map[string]uint32) string {
	type podPort struct {
		Name          string `json:"name"`
		ContainerPort uint32 `json:"containerPort"`
		Protocol      string `json:"protocol"`
	}
	var list []podPort
	for _, name := range slices.Sorted(maps.Keys(ports)) {
		list = append(list, podPort{Name: name, ContainerPort: ports[name], Protocol: "TCP"})
	}
	encoded, _ := json.Marshal(list)
	return string(encoded)
}
