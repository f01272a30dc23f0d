package lab

import (
	"fmt"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"sigs.k8s.io/yaml"
)

// Patches for AddGroup that choose the sidecar's mode. A host in transparent
// mode needs a network namespace of its own.
const (
	Proxyless   = `metadata: {annotations: {inject.istio.io/templates: grpc-agent}}`
	Explicit    = `metadata: {annotations: {sidecar.istio.io/interceptionMode: NONE}}`
	Transparent = `metadata: {annotations: {sidecar.istio.io/interceptionMode: REDIRECT}}`
)

// EchoProbe is a patch for AddGroup that probes the echo server every second.
func (m *Mesh) EchoProbe() string {
	return fmt.Sprintf(`probe: {httpGet: {port: %d, path: /ready}, periodSeconds: 1, timeoutSeconds: 10, failureThreshold: 1}`, m.ControlPort)
}

// AddGroup creates or updates a WorkloadGroup with the label app=name and the
// port grpc=AppPort, and a service account and a Service of the same name. Each
// patch is YAML that is merged into the group's spec.
func (m *Mesh) AddGroup(name string, patches ...string) {
	m.t.Helper()
	spec := m.merge(fmt.Sprintf(`
metadata: {labels: {app: %[1]q, security.istio.io/tlsMode: istio}}
template: {serviceAccount: %[1]q, ports: {grpc: %[2]d}}`, name, m.AppPort), patches...)
	m.Apply(fmt.Sprintf(`
{apiVersion: v1, kind: ServiceAccount, metadata: {name: %[1]q}}
---
{apiVersion: networking.istio.io/v1, kind: WorkloadGroup, metadata: {name: %[1]q}, spec: %[2]s}`, name, spec))
	m.AddService(name)
}

// AddExplicitGroup is AddGroup in explicit mode, with the Sidecar resource that the docs ask for. Without
// one, Envoy would bind the port of every Service in the lab. Its ingress leads to ControlPort of the host.
func (m *Mesh) AddExplicitGroup(name string, patches ...string) {
	m.t.Helper()
	m.addSidecar(name, "app", "", "127.0.0.2", m.AppPort)
	m.AddGroup(name, append([]string{Explicit}, patches...)...)
}

// addSidecar gives the hosts whose label has the value name their two listeners. With no
// ingress address, Istio binds the host's, or every address if the host's is on loopback.
func (m *Mesh) addSidecar(name, label, ingressAddress, egressAddress string, egressPort int) {
	m.t.Helper()
	m.Apply(fmt.Sprintf(`
apiVersion: networking.istio.io/v1
kind: Sidecar
metadata: {name: %[1]q}
spec:
  workloadSelector: {labels: {%[2]s: %[1]q}}
  ingress: [{bind: %[7]q, port: {number: %[3]d, protocol: HTTP, name: http}, defaultEndpoint: "0.0.0.0:%[4]d"}]
  egress: [{bind: %[5]q, port: {number: %[6]d, protocol: HTTP, name: http}, hosts: ["./*"]}]`,
		name, label, m.AppPort, m.ControlPort, egressAddress, egressPort, ingressAddress))
}

// AddService creates a Service for the hosts with the label app=name, and has
// proxyless clients call it over mutual TLS.
func (m *Mesh) AddService(name string) {
	m.t.Helper()
	m.Apply(fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: %[1]q}
spec: {selector: {app: %[1]q}, ports: [{name: grpc, port: %[2]d, targetPort: %[2]d}]}`, name, m.AppPort))
	m.RequireMutualTLS(name)
}

// RequireMutualTLS has proxyless clients call a Service over mutual TLS, which
// unlike Envoy they do not choose by themselves.
func (m *Mesh) RequireMutualTLS(service string) {
	m.t.Helper()
	m.Apply(fmt.Sprintf(`
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: %[1]q}
spec: {host: %[1]q, trafficPolicy: {tls: {mode: ISTIO_MUTUAL}}}`, service))
}

// merge applies YAML merge patches to a YAML document, and returns JSON.
func (m *Mesh) merge(document string, patches ...string) string {
	m.t.Helper()
	merged, err := yaml.YAMLToJSON([]byte(document))
	m.Check(err)
	for _, text := range patches {
		if text == "" {
			continue
		}
		patch, err := yaml.YAMLToJSON([]byte(text))
		m.Check(err)
		merged, err = jsonpatch.MergePatch(merged, patch)
		m.Check(err)
	}
	return string(merged)
}
