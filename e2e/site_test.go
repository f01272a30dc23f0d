package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/netns"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/report"
)

// site is a router with machines around it, each a network namespace. The
// router answers at all of 10.64.0.0/16 and fd40::/16, and leads nowhere else.
type site struct {
	*lab.Mesh
	t        *testing.T
	router   *netns.Namespace
	machines int
}

func newSite(t *testing.T, m *lab.Mesh) *site {
	t.Helper()
	s := &site{Mesh: m, t: t, router: netns.New(t)}
	s.router.Shell(`cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/ip_nonlocal_bind
		ip route add local 10.64.0.0/16 dev lo; ip route add local fd40::/16 dev lo`)
	return s
}

// listenIn listens on an IP address and port, and not in the other family.
func listenIn(in *netns.Namespace, address string) net.Listener {
	if netip.MustParseAddrPort(address).Addr().Is6() {
		return in.Listen("tcp6", address)
	}
	return in.Listen("tcp4", address)
}

// startPlane starts a plane that machines reach at an address of the router.
func (s *site) startPlane(address string, flags ...string) *lab.Plane {
	s.t.Helper()
	return s.StartPlane(lab.PlaneOptions{Listener: listenIn(s.router, address), Flags: append(flags, "--propagation-delay=100ms")})
}

// serveHTTP serves a handler on the router, and returns its URL.
func (s *site) serveHTTP(address string, handler http.Handler) string {
	listener, server := listenIn(s.router, address), &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	s.t.Cleanup(func() { server.Close() })
	return "http://" + address
}

// machine is number n of a site. Its eth0 is 10.n.0.2 or fd00:n::2.
type machine struct {
	*netns.Namespace
	site    *site
	address string
}

func (s *site) addMachine() *machine     { return s.plug("10.%d.0.%d", "/24") }
func (s *site) addIPv6Machine() *machine { return s.plug("fd00:%d::%d", "/64") }

func (s *site) plug(format, bits string) *machine {
	s.t.Helper()
	s.machines++
	gateway, m := fmt.Sprintf(format, s.machines, 1), &machine{netns.New(s.t), s, fmt.Sprintf(format, s.machines, 2)}
	netns.Connect(
		netns.End{In: m.Namespace, Interface: "eth0", Addresses: []string{m.address + bits}},
		netns.End{In: s.router, Interface: fmt.Sprint("port", s.machines), Addresses: []string{gateway + bits}})
	m.Shell("ip route add default via " + gateway)
	return m
}

// start runs an agent on the machine. It finds its own address, unless its flags name one.
func (m *machine) start(options lab.HostOptions) *lab.Host {
	m.site.t.Helper()
	options.Address, options.OwnAddress, options.Enter = m.address, true, append(m.Enter(), options.Enter...)
	options.HTTP = &http.Client{Transport: &http.Transport{DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
		return m.Dial(&net.Dialer{}, 0, strings.Replace(address, "localhost", m.loopback(), 1))
	}}}
	return m.site.StartHost(options)
}

func (m *machine) loopback() string {
	if strings.Contains(m.address, ":") {
		return "[::1]"
	}
	return "127.0.0.1"
}

func (m *machine) at(port int) string { return net.JoinHostPort(m.address, fmt.Sprint(port)) }

// Who answers a connection.
const (
	byNobody   = "nobody"
	byListener = "the listener"
	byInbound  = "virtualInbound"
	byOutbound = "virtualOutbound"
)

// answer listens at each address, and tells every caller that it was not captured.
func answer(in *netns.Namespace, addresses ...string) {
	for _, address := range addresses {
		listener := listenIn(in, address)
		go func() {
			for {
				conn, err := listener.Accept()
				if err != nil {
					return
				}
				_ = json.NewEncoder(conn).Encode(report.Captured{Listener: byListener, Destination: conn.LocalAddr().String()})
				conn.Close()
			}
		}()
	}
}

// answerer says who answers root's connection, and where they think it was going.
func answerer(from *netns.Namespace, address string) (got report.Captured, err error) {
	conn, err := from.Dial(&net.Dialer{Timeout: process.Patience}, 0, address)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return report.Captured{Listener: byNobody, Destination: address}, nil
	}
	if err != nil {
		return got, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(process.Patience))
	err = json.NewDecoder(bufio.NewReader(conn)).Decode(&got)
	return got, err
}

func answeredBy(from *netns.Namespace, address, want string) error {
	got, err := answerer(from, address)
	if err == nil && got != (report.Captured{Listener: want, Destination: address}) {
		err = fmt.Errorf("a connection to %s reached %s as one to %s; want %s", address, got.Listener, got.Destination, want)
	}
	return err
}

func (s *site) expectAnswer(from *netns.Namespace, address, want string) {
	s.t.Helper()
	s.Check(answeredBy(from, address, want))
}

func (s *site) awaitAnswer(from *netns.Namespace, address, want string) {
	s.t.Helper()
	s.Eventually(want+" to answer", func() error { return answeredBy(from, address, want) })
}

func (s *site) hostsFile(host *lab.Host) string {
	s.t.Helper()
	text, err := os.ReadFile(filepath.Join(host.Dir, "hosts"))
	s.Check(err)
	return string(text)
}

// awaitName waits until the hosts file gives a Service of the mesh's namespace an address.
func (s *site) awaitName(host *lab.Host, address, service string) {
	s.t.Helper()
	s.Eventually(service+" in the hosts file", func() error {
		if text := s.hostsFile(host); !strings.Contains(text, fmt.Sprintf("\n%s %s.%s.svc.cluster.local ", address, service, s.Namespace)) {
			return fmt.Errorf("it holds\n%s", text)
		}
		return nil
	})
}

// awaitProxy waits until the Envoy stand-in has been given something.
func awaitProxy(m *lab.Mesh, host *lab.Host, what string, given func(report.Proxy) bool) (proxy report.Proxy) {
	m.Eventually(host.Name+"'s proxy to have "+what, func() (err error) {
		if proxy, err = host.Proxy(); err == nil && !given(proxy) {
			proxy.Roots = ""
			err = fmt.Errorf("it has %+v", proxy)
		}
		return err
	})
	return proxy
}

func warns(text string) func(lab.Status) bool {
	return func(s lab.Status) bool { return strings.Contains(strings.Join(s.Warnings, "\n"), text) }
}
