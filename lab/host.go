package lab

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	networking "istio.io/client-go/pkg/apis/networking/v1"
	"sigs.k8s.io/yaml"

	"mesh.internal/onboarding/lab/envoy"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/plane/crd/registration"
)

const configVersion = "config.agent.onboarding.tetrate.io/v1alpha1"

// HostOptions says how to run an agent.
type HostOptions struct {
	// Name labels the host's logs and is its echo server's name. The default is hostN.
	Name string
	// Token and OnboardingConfig are written to files as they are.
	Token, OnboardingConfig string
	// AgentConfig is YAML that is merged into the lab's AgentConfiguration. If it
	// sets "host", it must point the metadata service at a mock.
	AgentConfig string
	// Address is the agent's --address. The default is a loopback address of its own.
	Address string
	// OwnAddress leaves out --address, so that the agent finds its address.
	OwnAddress bool
	// StateDir is the state directory of another host. The default is a new one.
	StateDir string
	// Unpacked gives the host the lab's sidecar beforehand, which spares it the download.
	Unpacked bool
	// Quick runs the agent without the race detector, for a test that starts hundreds.
	Quick bool

	// Enter goes before each of the host's long-running commands, to put it in a
	// network namespace: {"nsenter", "--net=FILE"}. HTTP then reaches its ports.
	Enter []string
	HTTP  *http.Client

	Flags, Env []string
}

// Host is an agent with its own address, ports and state. Its sidecar is its
// child: Kill leaves the sidecar running, and KillAll is a power cut.
type Host struct {
	*process.Process
	Name, Address string
	// Dir holds the host's files: onboarding.yaml, agent.yaml, token, hosts and state.
	Dir, StateDir         string
	StatusPort, AdminPort int

	mesh  *Mesh
	enter []string
	http  *http.Client
}

// StartHost starts an agent. It does not wait.
func (m *Mesh) StartHost(options HostOptions) *Host {
	m.t.Helper()
	options = m.named(options)
	h := &Host{
		Name: options.Name, Address: options.Address,
		StatusPort: m.Port(), AdminPort: m.Port(),
		mesh: m, enter: options.Enter, http: cmp.Or(options.HTTP, &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 8}}),
	}
	m.t.Cleanup(h.http.CloseIdleConnections)
	h.Dir = filepath.Join(m.Processes.Dir, h.Name)
	h.StateDir = cmp.Or(options.StateDir, filepath.Join(h.Dir, "state"))
	m.Check(os.Mkdir(h.Dir, 0o755))
	m.Check(os.Chmod(h.Dir, 0o755))
	if options.Unpacked {
		m.unpack(h.StateDir)
	}
	if len(h.enter) == 0 && m.StandIn != 0 {
		listener, err := net.Listen("tcp", net.JoinHostPort(h.Address, strconv.Itoa(m.StandIn)))
		m.Check(err)
		m.t.Cleanup(func() { _ = listener.Close() })
	}
	if len(h.enter) == 0 && os.Geteuid() == 0 {
		// Whatever its boot config says, the agent cannot touch this machine's firewall.
		h.enter = []string{"setpriv", "--bounding-set", "-net_admin"}
	}

	program := m.Agent
	if options.Quick {
		program = m.AgentCommand
	}
	args := []string{program, "run", "--state-dir", h.StateDir, "--runner", "child",
		"--agent-config", h.WriteFile("agent.yaml", h.agentConfig(options.AgentConfig))}
	if options.OnboardingConfig != "" {
		args = append(args, "--onboarding-config", h.WriteFile("onboarding.yaml", options.OnboardingConfig))
	}
	if options.Token != "" {
		args = append(args, "--join-token-file", h.WriteFile("token", options.Token))
	}
	if !options.OwnAddress {
		args = append(args, "--address", h.Address)
	}
	h.Process = m.start(process.Spec{Name: h.Name, Command: slices.Concat(h.enter, args, options.Flags), Env: options.Env})
	return h
}

// named fills in a host's name and address.
func (m *Mesh) named(options HostOptions) HostOptions {
	if options.Name == "" || options.Address == "" {
		n := m.hosts.Add(1)
		options.Name = cmp.Or(options.Name, fmt.Sprintf("host%d", n))
		// No other mesh on this machine has our port, so none has these addresses.
		options.Address = cmp.Or(options.Address, fmt.Sprintf("127.%d.%d.%d", m.AppPort>>8, m.AppPort&0xff, n))
	}
	return options
}

// agentConfig keeps the agent away from this machine's hosts file, its
// installed sidecar and its metadata service.
func (h *Host) agentConfig(patch string) string {
	m := h.mesh
	m.t.Helper()
	var given struct {
		Host json.RawMessage `json:"host"`
	}
	m.Check(yaml.Unmarshal([]byte(patch), &given))
	noCloud := "host: {none: {}}"
	if given.Host != nil {
		noCloud = ""
	}
	swapPort, err := m.Processes.SixPorts()
	m.Check(err)
	hostsFile := h.WriteFile("hosts", "127.0.0.1 localhost\n")
	m.Check(os.Chmod(hostsFile, 0o644))
	return m.merge(fmt.Sprintf(`
apiVersion: %s
kind: AgentConfiguration
sidecar: {statusPort: %d, adminPort: %d, swapPort: %d, installRoot: %q}
dns: {hostsFile: %q}`, configVersion, h.StatusPort, h.AdminPort, swapPort, h.Dir, hostsFile), noCloud, patch)
}

// WriteFile writes a file in the host's directory and returns its path.
func (h *Host) WriteFile(name, content string) string {
	h.mesh.t.Helper()
	path := filepath.Join(h.Dir, name)
	h.mesh.Check(os.WriteFile(path, []byte(content), 0o600))
	return path
}

// Try runs one of the agent's commands on the host, and returns its standard
// output. An error carries its standard error.
func (h *Host) Try(args ...string) (string, error) {
	return command(h.mesh.t.Context(), nil, h.mesh.AgentCommand, slices.Concat(args, []string{"--state-dir", h.StateDir})...)
}

// Run is Try for a command that must succeed.
func (h *Host) Run(args ...string) string {
	h.mesh.t.Helper()
	out, err := h.Try(args...)
	h.mesh.Check(err)
	return out
}

// Status is the output of status --json. It is spelt out here, not imported,
// so that tests fail if a promised name changes.
type Status struct {
	Phase        string `json:"phase"`
	Serving      bool   `json:"serving"`
	SidecarReady bool   `json:"sidecarReady"`
	Verdict      string `json:"verdict"`
	Fix          string `json:"fix"`
	Host         string `json:"host"`
	Group        string `json:"group"`
	Link         struct {
		Connected bool   `json:"connected"`
		Replica   string `json:"replica"`
		Reason    string `json:"reason"`
		Error     string `json:"error"`
		Failures  int    `json:"failures"`
	} `json:"link"`
	Sidecar struct {
		Version              string    `json:"version"`
		PID                  int       `json:"pid"`
		Mode                 string    `json:"mode"`
		Revision             string    `json:"revision"`
		OnTrial              bool      `json:"onTrial"`
		CertificateExpiresAt time.Time `json:"certificateExpiresAt"`
		Starting             string    `json:"starting"`
		SwapProblem          string    `json:"swapProblem"`
		Draining             []struct {
			Connections int       `json:"connections"`
			Until       time.Time `json:"until"`
		} `json:"draining"`
	} `json:"sidecar"`
	Warnings []string `json:"warnings"`
}

// Await waits until the host's status satisfies a condition, and returns that status.
func (h *Host) Await(what string, condition func(Status) bool) Status {
	h.mesh.t.Helper()
	var status Status
	h.mesh.Eventually(h.Name+" "+what, func() error {
		h.mesh.t.Helper()
		if !h.Running() {
			h.mesh.t.Fatalf("waiting for %s %s: its agent is not running", h.Name, what)
		}
		// A bad verdict is printed, and exits non-zero too.
		out, err := h.Try("status", "--json")
		status = Status{}
		if decodeErr := json.Unmarshal([]byte(out), &status); decodeErr != nil {
			return errors.Join(err, decodeErr)
		}
		if !condition(status) {
			return fmt.Errorf("its status is %+v", status)
		}
		return nil
	})
	return status
}

// Status returns the host's status, once its agent answers.
func (h *Host) Status() Status {
	h.mesh.t.Helper()
	return h.Await("to answer", func(Status) bool { return true })
}

// AwaitSidecar waits until the sidecar is ready.
func (h *Host) AwaitSidecar() Status {
	h.mesh.t.Helper()
	return h.Await("to have a ready sidecar", func(s Status) bool { return s.SidecarReady })
}

// AwaitServing waits until the host serves.
func (h *Host) AwaitServing() Status {
	h.mesh.t.Helper()
	return h.Await("to serve", func(s Status) bool { return s.Serving })
}

func (h *Host) registeredName() string {
	h.mesh.t.Helper()
	return h.Await("to be registered", func(s Status) bool { return s.Host != "" }).Host
}

// Registration waits for the host's registration. The agent must be running.
func (h *Host) Registration() *registration.WorkloadAutoRegistration {
	h.mesh.t.Helper()
	name, found := h.registeredName(), &registration.WorkloadAutoRegistration{}
	h.mesh.Eventually("registration "+name, func() error { return h.mesh.Get(name, found) })
	return found
}

// Entry waits for the host's entry. The agent must be running.
func (h *Host) Entry() *networking.WorkloadEntry {
	h.mesh.t.Helper()
	name, found := h.registeredName(), &networking.WorkloadEntry{}
	h.mesh.Eventually("entry "+name, func() error { return h.mesh.Get(name, found) })
	return found
}

// Healthy reports whether istiod may route to an entry.
func Healthy(entry *networking.WorkloadEntry) bool {
	for _, condition := range entry.Status.GetConditions() {
		if condition.GetType() == registration.ConditionHealthy {
			return condition.GetStatus() == "True"
		}
	}
	return false
}

// Proxy asks the host's Envoy what it has been given.
func (h *Host) Proxy() (envoy.Config, error) {
	return envoy.Read(h.mesh.t.Context(), h.http, fmt.Sprint("localhost:", h.AdminPort))
}
