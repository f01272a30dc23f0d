package lab

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/report"
)

// Server is the echo server on a proxyless host.
type Server struct {
	*process.Process
	// Address is its gRPC port.
	Address string

	host    *Host
	control string
}

// Serve waits for the host's sidecar, and starts the echo server, which answers
// with the host's name. A sidecar carries one server or one client.
func (h *Host) Serve() *Server {
	h.mesh.t.Helper()
	return h.serve(true)
}

// ServeUnready is Serve with a readiness probe that fails until SetReady.
func (h *Host) ServeUnready() *Server {
	h.mesh.t.Helper()
	return h.serve(false)
}

func (h *Host) serve(ready bool) *Server {
	m := h.mesh
	m.t.Helper()
	s := &Server{
		Address: net.JoinHostPort(h.Address, strconv.Itoa(m.AppPort)),
		host:    h, control: net.JoinHostPort(h.Address, strconv.Itoa(m.ControlPort)),
	}
	s.Process = h.startEcho("http://"+s.control+"/configured",
		"serve", "--name", h.Name, "--listen", s.Address, "--control", s.control, fmt.Sprint("--ready=", ready))
	return s
}

// SetReady makes the server's readiness probe pass or fail. The server answers calls either way.
func (s *Server) SetReady(ready bool) {
	m := s.host.mesh
	m.t.Helper()
	method := http.MethodDelete
	if ready {
		method = http.MethodPut
	}
	_, err := process.Fetch(m.t.Context(), s.host.http, method, "http://"+s.control+"/ready")
	m.Check(err)
}

func (h *Host) startEcho(readyURL string, args ...string) *process.Process {
	m := h.mesh
	m.t.Helper()
	h.AwaitSidecar()
	return m.start(process.Spec{
		Name:    h.Name + "-echo",
		Command: slices.Concat(h.enter, []string{m.Echo}, args),
		Env:     []string{"GRPC_XDS_BOOTSTRAP=" + filepath.Join(h.StateDir, "app", "grpc-bootstrap.json")},
		Ready:   process.Answers(h.http, readyURL),
	})
}

// Client is the echo client on a proxyless host. It never retries a call.
type Client struct {
	*process.Process

	host    *Host
	control string
}

// Dial waits for the host's sidecar, and starts a client of a Service of the
// mesh's namespace, on AppPort.
func (h *Host) Dial(service string) *Client {
	h.mesh.t.Helper()
	return h.DialAddress(fmt.Sprintf("%s.%s.svc.cluster.local:%d", service, h.mesh.Namespace, h.mesh.AppPort))
}

// DialAddress is Dial for any name:port in the mesh.
func (h *Host) DialAddress(address string) *Client {
	h.mesh.t.Helper()
	c := &Client{host: h, control: h.mesh.loopback()}
	c.Process = h.startEcho("http://"+c.control+"/ready", "call", "--target", "xds:///"+address, "--control", c.control)
	return c
}

// Call makes one call.
func (c *Client) Call() (report.Call, error) {
	var call report.Call
	body, err := process.Fetch(c.host.mesh.t.Context(), c.host.http, http.MethodPost, "http://"+c.control+"/call")
	if err != nil {
		return call, err
	}
	err = json.Unmarshal(body, &call)
	return call, err
}

// AwaitServers waits until a run of calls has no failure and is answered by
// exactly these hosts, and returns the last call.
func (c *Client) AwaitServers(hosts ...*Host) report.Call {
	m := c.host.mesh
	m.t.Helper()
	want := map[string]bool{}
	for _, host := range hosts {
		want[host.Name] = true
	}
	var last report.Call
	m.Eventually(fmt.Sprint("calls to reach exactly ", slices.Sorted(maps.Keys(want))), func() (err error) {
		got := map[string]bool{}
		for range 20 * len(hosts) {
			if last, err = c.Call(); err != nil {
				return err
			}
			got[last.Server] = true
		}
		if !maps.Equal(got, want) {
			return fmt.Errorf("they reach %v", slices.Sorted(maps.Keys(got)))
		}
		return nil
	})
	return last
}

// Load is a steady stream of counted calls.
type Load struct {
	mesh    *Mesh
	stop    context.CancelFunc
	callers sync.WaitGroup

	mu    sync.Mutex
	tally Tally
}

// Tally counts a load's calls.
type Tally struct {
	Calls    int
	ByServer map[string]int
	Failures []error
}

// StartLoad makes up to 100 calls a second until Stop.
func (c *Client) StartLoad() *Load {
	m := c.host.mesh
	ctx, stop := context.WithCancel(m.t.Context())
	l := &Load{mesh: m, stop: stop, tally: Tally{ByServer: map[string]int{}}}
	m.t.Cleanup(func() { l.Stop() })
	for range 2 {
		l.callers.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
				l.count(c.Call())
			}
		})
	}
	return l
}

func (l *Load) count(call report.Call, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tally.Calls++
	if err != nil {
		l.tally.Failures = append(l.tally.Failures, fmt.Errorf("at %s: %w", time.Now().Format("15:04:05.000"), err))
		return
	}
	l.tally.ByServer[call.Server]++
}

// Tally returns the counts so far.
func (l *Load) Tally() Tally {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Tally{Calls: l.tally.Calls, ByServer: maps.Clone(l.tally.ByServer), Failures: slices.Clone(l.tally.Failures)}
}

// AwaitCalls waits until n more calls have been made.
func (l *Load) AwaitCalls(n int) {
	l.mesh.t.Helper()
	want := l.Tally().Calls + n
	l.mesh.Eventually(fmt.Sprint(n, " more calls"), func() error {
		if short := want - l.Tally().Calls; short > 0 {
			return fmt.Errorf("%d are missing", short)
		}
		return nil
	})
}

// Stop lets the calls in flight finish, and returns the counts.
func (l *Load) Stop() Tally {
	l.stop()
	l.callers.Wait()
	return l.Tally()
}

// StopClean is Stop for a load of which no call may have failed.
func (l *Load) StopClean() Tally {
	l.mesh.t.Helper()
	tally := l.Stop()
	if tally.Calls == 0 {
		l.mesh.t.Errorf("the load made no call")
	}
	if len(tally.Failures) > 0 {
		l.mesh.t.Errorf("%d of %d calls failed, the first %v", len(tally.Failures), tally.Calls, tally.Failures[0])
	}
	return tally
}
