package lab

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	core "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/lab/balancer"
	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
)

// PlaneOptions says how to run a plane. The zero value is one replica on
// loopback that serves the mesh's namespace, with the tunnel.
type PlaneOptions struct {
	// Namespace is the plane's own. The default is the mesh's, with "-plane".
	Namespace string
	// Serves lists namespaces to serve besides the mesh's.
	Serves []string
	// AllNamespaces is only for a lab that no other plane shares.
	AllNamespaces bool

	Replicas int
	// Balanced puts a balancer before even a single replica.
	Balanced bool
	// Listener is where the balancer listens, and its address is the one that
	// the plane advertises. It may belong to any network namespace.
	Listener net.Listener

	// Direct has sidecars dial istiod, not the tunnel.
	Direct bool
	// Istiods are the revisions that hosts can use. The default is the lab's one.
	Istiods []*cluster.Istiod
	// Upstreams, if set, has for each replica the address that it takes for istiod's.
	Upstreams []string
	// SidecarDir holds the sidecar packages. The default has the lab's one.
	SidecarDir string
	// Download has each host that Join starts fetch its sidecar, as it does from any SidecarDir.
	Download bool

	// Flags come after the lab's own, so they win if they are not lists.
	Flags []string
	Env   []string
}

// Plane is a running plane, under the service account and RBAC of the Helm chart.
type Plane struct {
	Namespace string
	// Endpoint is the advertised host:port.
	Endpoint string
	Replicas []*Replica
	// Balancer is nil for a single replica that hosts reach directly.
	Balancer *balancer.Balancer

	mesh     *Mesh
	download bool
	// scope is the chart's value that names the served namespaces.
	scope string
}

// Replica is one process of a plane. It keeps its ports when it is started again.
type Replica struct {
	*process.Process
	Name, Address string
	// Health is the URL under which /readyz and /metrics are served.
	Health string
}

// StartPlane installs a plane and waits until every replica is ready.
func (m *Mesh) StartPlane(options PlaneOptions) *Plane {
	m.t.Helper()
	p := &Plane{Namespace: cmp.Or(options.Namespace, m.Namespace+"-plane"), mesh: m, download: options.Download || options.SidecarDir != ""}
	served := strings.Join(append([]string{m.Namespace}, options.Serves...), ",")
	scopeFlag, scopeValue := "--namespaces="+served, "namespaces={"+served+"}"
	if options.AllNamespaces {
		scopeFlag, scopeValue = "--all-namespaces", "allNamespaces=true"
	}
	p.scope = scopeValue
	kubeconfig := p.InstallRBAC()

	var backends []string
	for i := range max(1, options.Replicas) {
		replica := &Replica{Name: fmt.Sprintf("plane-%d", i), Address: m.loopback(), Health: "http://" + m.loopback()}
		p.Replicas, backends = append(p.Replicas, replica), append(backends, replica.Address)
	}
	p.Endpoint = backends[0]
	if options.Balanced || options.Listener != nil || len(backends) > 1 {
		p.Balancer = m.Balance(options.Listener, backends...)
		p.Endpoint = p.Balancer.Address()
	}
	for i, replica := range p.Replicas {
		if len(options.Upstreams) > 0 {
			options.Istiods = []*cluster.Istiod{{Address: options.Upstreams[i]}}
		}
		replica.Process = m.start(process.Spec{
			Name: replica.Name,
			Command: slices.Concat([]string{
				m.Plane, "serve", "--kubeconfig", kubeconfig, "--plane-namespace", p.Namespace, scopeFlag,
				"--replica", replica.Name, "--advertise", p.Endpoint, "--listen", replica.Address,
				"--health-listen", strings.TrimPrefix(replica.Health, "http://"), m.istiodFlag(options),
				"--sidecar-dir", cmp.Or(options.SidecarDir, filepath.Dir(m.Sidecar)),
				"--default-mode", "explicit", "--propagation-delay", "3s",
			}, askFlags(p.Endpoint, options.Flags), options.Flags),
			Env:   options.Env,
			Ready: process.Answers(http.DefaultClient, replica.Health+"/readyz"),
		})
	}
	return p
}

// askFlags keeps a plane from dialling hosts in a network namespace that it may have no route to. One on loopback dials only loopback.
func askFlags(endpoint string, flags []string) []string {
	if advertised, _ := netip.ParseAddrPort(endpoint); advertised.Addr().IsLoopback() && !slices.Contains(flags, "--advertise") {
		return nil
	}
	return []string{"--ask-sidecars=127.0.0.0/8"}
}

func (m *Mesh) istiodFlag(options PlaneOptions) string {
	istiods := options.Istiods
	if len(istiods) == 0 {
		istiods = append(istiods, m.Istiod)
	}
	var addresses []string
	for _, istiod := range istiods {
		addresses = append(addresses, strings.TrimPrefix(istiod.Revision+"="+istiod.Address, "="))
	}
	if options.Direct {
		return "--istiod-address=" + strings.Join(addresses, ",")
	}
	return "--istiod-upstream=" + strings.Join(addresses, ",")
}

// InstallRBAC applies the chart's RBAC, and returns the kubeconfig of its service account.
func (p *Plane) InstallRBAC() string {
	m, ctx := p.mesh, p.mesh.t.Context()
	m.t.Helper()
	m.AddNamespace(p.Namespace)
	helm, err := programs.Find(ctx, "helm")
	m.Check(err)
	checkout, err := programs.Checkout()
	m.Check(err)
	manifests, err := programs.Output(exec.CommandContext(ctx, helm, "template", "lab", filepath.Join(checkout, cluster.Chart),
		"--namespace", p.Namespace, "--set", "advertise.host=127.0.0.1", "--set", p.scope, "--show-only", "templates/rbac.yaml", "--show-only", "templates/teams.yaml"))
	m.Check(err)
	m.Apply(manifests)
	kubeconfig, err := m.KubeconfigFor(ctx, p.Namespace, "onboarding-plane")
	m.Check(err)
	return kubeconfig
}

// Balance runs a balancer until the test ends. A nil listener means a free loopback port.
func (m *Mesh) Balance(listener net.Listener, backends ...string) *balancer.Balancer {
	m.t.Helper()
	if listener == nil {
		var err error
		listener, err = net.Listen("tcp", m.loopback())
		m.Check(err)
	}
	b := balancer.Serve(listener, backends...)
	m.t.Cleanup(b.Close)
	return b
}

func (m *Mesh) loopback() string {
	m.t.Helper()
	return net.JoinHostPort("127.0.0.1", strconv.Itoa(m.Port()))
}

// Try runs an operator's command as the cluster's administrator, and returns its
// standard output. An error carries its standard error.
func (p *Plane) Try(args ...string) (string, error) {
	m := p.mesh
	return command(m.t.Context(), []string{"KUBECONFIG=" + m.Kubeconfig}, m.PlaneCommand,
		slices.Concat(args, []string{"--plane-namespace", p.Namespace})...)
}

// Run is Try for a command that must succeed.
func (p *Plane) Run(args ...string) string {
	p.mesh.t.Helper()
	out, err := p.Try(args...)
	p.mesh.Check(err)
	return out
}

// Token creates a join token for a group of the mesh's namespace.
func (p *Plane) Token(group string, flags ...string) string {
	p.mesh.t.Helper()
	return p.Run(append([]string{"token", "create", p.mesh.Namespace + "/" + group}, flags...)...)
}

// TrustBundle returns the PEM roots that the plane publishes for its endpoint.
func (p *Plane) TrustBundle() string {
	m := p.mesh
	m.t.Helper()
	var published core.ConfigMap
	m.Check(m.Client.Get(m.t.Context(), client.ObjectKey{Namespace: p.Namespace, Name: "onboarding-plane-config"}, &published))
	return published.Data["trustBundle"]
}

// Join starts a host with a new token for a group. It does not wait. The host
// has the lab's sidecar already, unless PlaneOptions.Download is set.
func (p *Plane) Join(group string) *Host {
	p.mesh.t.Helper()
	return p.mesh.StartHost(HostOptions{Token: p.Token(group), Unpacked: !p.download})
}

// Configured returns the options of a host that has no token, only a config
// file that names this plane and a group, and the plane's roots.
func (p *Plane) Configured(group string) HostOptions {
	p.mesh.t.Helper()
	host, port, err := net.SplitHostPort(p.Endpoint)
	p.mesh.Check(err)
	return HostOptions{
		Unpacked: !p.download,
		Env:      []string{"ONBOARDING_AGENT_ROOT_CERTS=" + p.TrustBundle()},
		OnboardingConfig: fmt.Sprintf(`apiVersion: %s
kind: OnboardingConfiguration
onboardingEndpoint:
  host: %q
  port: %s
workloadGroup:
  namespace: %q
  name: %q
`, configVersion, host, port, p.mesh.Namespace, group),
	}
}
