package lab

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"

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
	Caller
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
	control := h.mesh.loopback()
	return &Client{
		Process: h.startEcho("http://"+control+"/ready", "call", "--target", "xds:///"+address, "--control", control),
		Caller: Caller{mesh: h.mesh, Call: func() (call report.Call, err error) {
			body, err := process.Fetch(h.mesh.t.Context(), h.http, http.MethodPost, "http://"+control+"/call")
			if err != nil {
				return call, err
			}
			err = json.Unmarshal(body, &call)
			return call, err
		}},
	}
}
