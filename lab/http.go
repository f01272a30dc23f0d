package lab

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"

	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/report"
)

// AddHTTPGroup creates a group in explicit mode for JoinHTTP, with a service account and a Service of the same name.
func (m *Mesh) AddHTTPGroup(name string) {
	m.t.Helper()
	m.Apply(fmt.Sprintf(`
{apiVersion: v1, kind: ServiceAccount, metadata: {name: %[1]q}}
---
apiVersion: networking.istio.io/v1
kind: WorkloadGroup
metadata: {name: %[1]q}
spec:
  metadata: {labels: {app: %[1]q}, annotations: {sidecar.istio.io/interceptionMode: NONE}}
  template: {serviceAccount: %[1]q, ports: {http: %[2]d}}
---
apiVersion: v1
kind: Service
metadata: {name: %[1]q}
spec: {selector: {app: %[1]q}, ports: [{name: http, port: %[3]d, targetPort: %[2]d}]}
---
%[4]s`, name, m.AppPort, m.ServicePort, NoRetries(name)))
}

// NoRetries is the manifest that turns off Istio's retries to a host name. They would hide the failures that tests count.
func NoRetries(host string) string {
	return fmt.Sprintf(`
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: %[1]q}
spec: {hosts: [%[1]q], http: [{route: [{destination: {host: %[1]q}}], retries: {attempts: 0}}]}`, host)
}

// HTTPHost is a host with the HTTP application behind its Envoy.
type HTTPHost struct {
	*Host
	App *process.Process
}

// JoinHTTP starts the application, and then a host with a new token for a group of AddHTTPGroup. It does not wait for the host.
func (p *Plane) JoinHTTP(group, name string) HTTPHost {
	m := p.mesh
	m.t.Helper()
	options := m.named(HostOptions{Name: name, Token: p.Token(group), Unpacked: !p.download})
	// The hosts share a loopback interface, so each needs listeners on its own address, and thus a Sidecar resource, of its own.
	options.OnboardingConfig = fmt.Sprintf("workload: {labels: {host: %q}}", options.Name)
	m.addSidecar(options.Name, "host", options.Address, options.Address, m.ServicePort)
	app := m.StartApp(options.Name, net.JoinHostPort(options.Address, strconv.Itoa(m.ControlPort)))
	return HTTPHost{Host: m.StartHost(options), App: app}
}

// StartApp runs the HTTP application at a host:port.
func (m *Mesh) StartApp(name, address string) *process.Process {
	m.t.Helper()
	return m.start(process.Spec{
		Name: name + "-app", Command: []string{m.App, "serve", "--name", name, "--http", address},
		Ready: process.Answers(&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}, "http://"+address),
	})
}

// Caller calls a name in the mesh through the host's Envoy, with a new connection each time.
func (h HTTPHost) Caller(name string) Caller {
	port := strconv.Itoa(h.mesh.ServicePort)
	client := &http.Client{Timeout: report.CallTimeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, network, net.JoinHostPort(h.Address, port))
		},
	}}
	return Caller{mesh: h.mesh, Call: func() (report.Call, error) {
		return report.Get(h.mesh.t.Context(), client, net.JoinHostPort(name, port))
	}}
}
