package e2e

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/cloudmock"
	"mesh.internal/onboarding/lab/envoy"
)

// allowOnly is a firewall that lets a machine open nothing but the given "ADDRESS . PORT" pairs and its loopback.
func (m *machine) allowOnly(pairs string) {
	m.Shell(`nft 'add table inet wall; add chain inet wall out { type filter hook output priority 0; policy drop; }
		add rule inet wall out ct state established accept
		add rule inet wall out fib daddr type local accept
		add rule inet wall out ip daddr . tcp dport { ` + pairs + ` } accept'`)
}

// awaitPush waits until a new Service has reached the host's proxy.
func (s *site) awaitPush(host *lab.Host, service string) {
	s.t.Helper()
	s.AddService(service)
	awaitProxy(s.Mesh, host, "Service "+service, hasCluster(fmt.Sprintf("outbound|%d||%s.%s.svc.cluster.local", s.AppPort, service, s.Namespace)))
}

func hasCluster(name string) func(envoy.Config) bool {
	return func(p envoy.Config) bool { return slices.Contains(p.Clusters, name) }
}

func TestOnlyThePlanesPortIsOpen(t *testing.T) {
	s := newSite(t, newMesh(t))
	s.AddGroup("app", lab.Transparent, quickRenewal)
	s.StandIn = s.AppPort
	plane, vm := s.startPlane("10.64.0.1:15443"), s.addMachine()
	vm.allowOnly("10.64.0.1 . 15443")
	host := vm.start(lab.HostOptions{Token: plane.Token("app")})
	pid := host.AwaitServing().Sidecar.PID
	// The second round needs new connections, which the agent makes with capture in force.
	for _, service := range []string{"first", "second"} {
		s.awaitPush(host, service)
		old := awaitProxy(s.Mesh, host, "its identity", func(p envoy.Config) bool { return p.Identity == s.Identity("app") })
		awaitProxy(s.Mesh, host, "a renewed certificate", func(p envoy.Config) bool { return p.Expires.After(old.Expires) })
		plane.Balancer.Cut()
	}
	if now := host.AwaitServing().Sidecar.PID; now != pid {
		t.Errorf("the sidecar was restarted: it was process %d, and is %d", pid, now)
	}
}

// passwordProxy is an HTTP proxy that wants a password and knows one name.
func passwordProxy(t *testing.T, name string, address string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Authorization", r.Header.Get("Proxy-Authorization"))
		if _, password, _ := r.BasicAuth(); r.Method != http.MethodConnect || r.Host != name || password != "s3cr@t" {
			t.Errorf("the proxy was asked to %s %s, with password %q", r.Method, r.RequestURI, password)
			w.WriteHeader(http.StatusForbidden)
			return
		}
		far, err := net.Dial("tcp", address)
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer far.Close()
		near, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(near, far); near.Close() }()
		_, _ = io.Copy(far, buffered)
	}
}

func TestHTTPProxyCarriesAllButCloudMetadata(t *testing.T) {
	s, clouds := newSite(t, newMesh(t)), cloudmock.ForTest(t)
	s.AddGroup("app", lab.Transparent)
	s.StandIn = s.AppPort
	s.Apply(fmt.Sprintf(`
apiVersion: authorization.onboarding.tetrate.io/v1alpha1
kind: OnboardingPolicy
metadata: {name: ec2}
spec: {allow: [{workloads: [{aws: {accounts: [%q], ec2: {}}}], onboardTo: [{workloadGroupSelector: {}}]}]}`, cloudmock.Account))
	const name = "plane.invalid:15443"
	plane := s.StartPlane(lab.PlaneOptions{Download: true, Flags: []string{"--advertise", name, "--identity-config", clouds.ConfigFile()}})
	address := plane.Endpoint
	plane.Endpoint = name

	vm := s.addMachine()
	vm.allowOnly("10.64.0.2 . 3128, 10.64.0.3 . 80")
	s.serveHTTP("10.64.0.2:3128", passwordProxy(t, name, address))
	// Unlike loopback, this address is not one that clients spare a proxy by themselves.
	metadata := s.serveHTTP("10.64.0.3:80", clouds.Launch(cloudmock.VM{Provider: cloudmock.AWS, Role: "app", PrivateIP: vm.address}))
	options := plane.Configured("app")
	options.AgentConfig = fmt.Sprintf("host: {aws: {ec2: {}, endpoint: %q}}", metadata)
	for _, variable := range []string{"HTTP_PROXY", "HTTPS_PROXY"} {
		options.Env = append(options.Env, variable+"=http://vm:s3cr%40t@10.64.0.2:3128")
	}
	host := vm.start(options)
	host.AwaitServing()
	s.awaitPush(host, "ledger")
	if said := host.Log() + host.Run("status", "--json"); strings.Contains(said, "s3cr") {
		t.Errorf("the proxy's password is in\n%s", said)
	}
}

func TestGatewayThatEndsTLS(t *testing.T) {
	s := newSite(t, newMesh(t))
	s.AddExplicitGroup("app")
	s.StandIn = s.ControlPort
	var cleartext http.Protocols
	cleartext.SetUnencryptedHTTP2(true)
	var backend atomic.Pointer[url.URL]
	gateway := httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(backend.Load()) },
		Transport: &http.Transport{Protocols: &cleartext}, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
	})
	gateway.EnableHTTP2, gateway.TLS = true, &tls.Config{}
	gateway.StartTLS()
	t.Cleanup(func() { gateway.CloseClientConnections(); gateway.Close() })
	roots := filepath.Join(t.TempDir(), "gateway.pem")
	s.Check(os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: gateway.Certificate().Raw}), 0o600))
	plane := s.StartPlane(lab.PlaneOptions{Download: true, Flags: []string{"--plaintext", "--trust-bundle", roots, "--advertise", gateway.Listener.Addr().String()}})
	backend.Store(&url.URL{Scheme: "http", Host: plane.Endpoint})

	host := plane.Join("app")
	host.AwaitServing()
	gateway.CloseClientConnections()
	s.awaitPush(host, "ledger")
}

// narrowListener's connections send slowly while narrow is set.
type narrowListener struct {
	net.Listener
	narrow atomic.Bool
	// squeezed counts the bytes that were sent slowly.
	squeezed atomic.Int64
}

type narrowConn struct {
	net.Conn
	from *narrowListener
}

func (l *narrowListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return narrowConn{conn, l}, err
}

func (c narrowConn) Write(data []byte) (sent int, err error) {
	for piece := range slices.Chunk(data, 1<<10) {
		if c.from.narrow.Load() {
			time.Sleep(100 * time.Millisecond)
			c.from.squeezed.Add(int64(len(piece)))
		}
		n, err := c.Conn.Write(piece)
		sent += n
		if err != nil {
			return sent, err
		}
	}
	return sent, nil
}

func TestLargePushDoesNotDelayTheLink(t *testing.T) {
	m := newMesh(t)
	m.AddExplicitGroup("app")
	m.StandIn = m.ControlPort
	loopback, err := net.Listen("tcp", "127.0.0.1:0")
	m.Check(err)
	pipe := &narrowListener{Listener: loopback}
	defer pipe.narrow.Store(false)
	plane := m.StartPlane(lab.PlaneOptions{Listener: pipe})
	host := plane.Join("app")
	name := m.Namespace + "/" + host.AwaitServing().Host

	// At 10 KiB a second, this push takes two minutes.
	pipe.narrow.Store(true)
	m.Apply(fmt.Sprintf(`
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata: {name: large}
spec:
  configPatches:
    - applyTo: CLUSTER
      patch: {operation: ADD, value: {name: large, metadata: {filter_metadata: {lab: {padding: %s}}}}}`, strings.Repeat("x", 1200<<10)))
	m.Eventually("the push to be under way", func() error {
		if n := pipe.squeezed.Load(); n < 20<<10 {
			return fmt.Errorf("%d bytes have passed", n)
		}
		return nil
	})
	start := pipe.squeezed.Load()
	plane.Run("cordon", name)
	host.Await("to hear of the cordon", func(s lab.Status) bool { return !s.Serving && s.Link.Connected })
	plane.Run("uncordon", name)
	host.AwaitServing()
	t.Logf("%d bytes of the push passed meanwhile", pipe.squeezed.Load()-start)
	if proxy, err := host.Proxy(); err != nil || hasCluster("large")(proxy) {
		t.Fatalf("the link's messages waited for the push (%v)", err)
	}
	pipe.narrow.Store(false)
	awaitProxy(m, host, "the push", hasCluster("large"))
}
