// Package check names the steps between a bare host and a serving one, and
// finds the one that explains why a host does not serve.
package check

import (
	"slices"
	"strings"

	"mesh.internal/onboarding/api/diagnosis"
)

// Name is a step's stable name, and its heading in the troubleshooting guide.
type Name string

// The steps.
const (
	Config    Name = "config"
	Host      Name = "host"
	Clock     Name = "clock"
	DNS       Name = "dns"
	Proxy     Name = "proxy"
	TCP       Name = "tcp"
	TLS       Name = "tls"
	Identity  Name = "identity"
	Admission Name = "admission"
	// Network is a step only for one of a host's several workloads.
	Network       Name = "network"
	BootConfig    Name = "boot-config"
	SidecarBinary Name = "sidecar-binary"
	Sidecar       Name = "sidecar"
	Istiod        Name = "istiod"
	Certificate   Name = "certificate"
	Capture       Name = "capture"
	Probe         Name = "probe"
	EntryHealth   Name = "entry-health"
)

// Names returns the steps in the order in which they depend on each other.
func Names() []Name {
	return []Name{Config, Host, Clock, DNS, Proxy, TCP, TLS, Identity, Admission, Network,
		BootConfig, SidecarBinary, Sidecar, Istiod, Certificate, Capture, Probe, EntryHealth}
}

// Docs is where the manual explains a step.
func (n Name) Docs() string { return "docs/troubleshooting.md#" + string(n) }

// State is how a step went.
type State string

// The states of a step.
const (
	OK      State = "ok"
	Waiting State = "waiting"
	Broken  State = "broken"
	// Skipped means that the step does not apply, or that nothing is known of it.
	Skipped State = "skipped"
)

// Result is the outcome of one step.
type Result struct {
	Name    Name   `json:"name"`
	State   State  `json:"state"`
	Message string `json:"message,omitempty"`
	Fix     string `json:"fix,omitempty"`
}

// Shared returns the result in the form that both programs know.
func (r Result) Shared() diagnosis.Check {
	return diagnosis.Check{Name: string(r.Name), State: string(r.State), Message: r.Message, Fix: r.Fix}
}

// List has one result for each step, in order.
type List []Result

// NewList returns the list of a workload, or for "" of a whole host, in which every step is skipped.
func NewList(workload string) List {
	var list List
	for _, name := range Names() {
		if name != Network || workload != "" {
			list = append(list, Result{Name: name, State: Skipped})
		}
	}
	return list
}

// Set records a result, unless the step is broken already. With no fix, a
// fault's message is read as errors are worded here: "cause; fix".
func (l List) Set(name Name, state State, message, fix string) {
	if state == Broken && fix == "" {
		message, fix, _ = strings.Cut(message, "; ")
	}
	for i, result := range l {
		if result.Name == name && result.State != Broken {
			l[i] = Result{Name: name, State: state, Message: message, Fix: fix}
		}
	}
}

// Cause returns the first broken step, or else the first that is waited for.
func (l List) Cause() (Result, bool) {
	for _, state := range []State{Broken, Waiting} {
		if at := slices.IndexFunc(l, func(result Result) bool { return result.State == state }); at >= 0 {
			return l[at], true
		}
	}
	return Result{}, false
}
