package control

import (
	"time"

	"mesh.internal/onboarding/agent/check"
)

// Status is what a running agent knows of its host. Its JSON is that of `status --json`.
type Status struct {
	// Verdict says in one sentence why the host serves or does not, and Check names the step at fault.
	Verdict string     `json:"verdict"`
	Fix     string     `json:"fix,omitempty"`
	Check   check.Name `json:"check,omitempty"`
	Serving bool       `json:"serving"`
	// SidecarReady says that an application may start.
	SidecarReady bool `json:"sidecarReady"`
	// OutOfRotation says that callers have had time to stop sending traffic.
	OutOfRotation bool       `json:"outOfRotation"`
	Phase         string     `json:"phase"`
	AgentVersion  string     `json:"agentVersion"`
	Host          string     `json:"host"`
	Group         string     `json:"group"`
	Address       string     `json:"address"`
	Cordons       []string   `json:"cordons"`
	Link          Link       `json:"link"`
	Sidecar       Sidecar    `json:"sidecar"`
	Warnings      []string   `json:"warnings"`
	Checks        check.List `json:"checks"`
	// Cordoned says that the entry is withdrawn by a cordon, whether the host's own or an operator's.
	Cordoned bool `json:"cordoned,omitempty"`
	// Update is only in the status of the host.
	Update Update `json:"update,omitzero"`
	// Workload is set in the status of one of a host's several workloads. The host's own status then sums up Workloads.
	Workload  *Workload `json:"workload,omitempty"`
	Workloads []Status  `json:"workloads,omitempty"`
}

// Update is the state of the agent's own updates.
type Update struct {
	// Package is the file name of the package that the running agent came from.
	Package string `json:"package,omitempty"`
	Enabled bool   `json:"enabled"`
	OnTrial bool   `json:"onTrial,omitempty"`
	// Note says how far an update has got, or why it has stopped.
	Note string `json:"note,omitempty"`
}

// Link is the state of the link.
type Link struct {
	Connected bool   `json:"connected"`
	Endpoint  string `json:"endpoint"`
	Replica   string `json:"replica,omitempty"`
	// Reason and Error describe the last failure, while there is no link.
	Reason string `json:"reason,omitempty"`
	Error  string `json:"error,omitempty"`
	// Failures counts the links that have ended or could not be made.
	Failures         int     `json:"failures"`
	ClockSkewSeconds float64 `json:"clockSkewSeconds"`
}

// Sidecar is the state of the sidecar.
type Sidecar struct {
	Version  string `json:"version"`
	Mode     string `json:"mode"`
	Revision string `json:"revision"`
	Network  string `json:"network,omitempty"`
	// Istiod is the address that it dials, or empty for the tunnel.
	Istiod  string `json:"istiod,omitempty"`
	PID     int    `json:"pid"`
	Crashes int    `json:"crashes"`
	OnTrial bool   `json:"onTrial"`
	// AdminPort is that of the Envoy in use, which after a swap is not the usual one.
	AdminPort uint16 `json:"adminPort,omitempty"`
	// MeshRoots are the fingerprints of the roots that it trusts.
	MeshRoots            []string  `json:"meshRoots"`
	CertificateExpiresAt time.Time `json:"certificateExpiresAt,omitzero"`
	// RejectedConfig is Envoy's reason for rejecting what istiod last sent.
	RejectedConfig string `json:"rejectedConfig,omitempty"`
	LastExit       *Exit  `json:"lastExit,omitempty"`
	// Replacing says that the host wants another sidecar, and Starting is the version of one that is starting beside this.
	Replacing bool   `json:"replacing,omitempty"`
	Starting  string `json:"starting,omitempty"`
	// SwapNote says why the next one must wait, or cannot overlap.
	SwapNote string `json:"swapNote,omitempty"`
	// SwapProblem says why the last such sidecar did not take over.
	SwapProblem string  `json:"swapProblem,omitempty"`
	Draining    []Drain `json:"draining,omitempty"`
}

// Drain is a replaced sidecar that keeps its open connections until a time.
type Drain struct {
	Version string `json:"version"`
	// Connections is nil until Envoy has counted them, which takes up to 5 s.
	Connections *int      `json:"connections,omitempty"`
	Until       time.Time `json:"until"`
}

// Exit is the end of a sidecar that should have gone on running.
type Exit struct {
	At     time.Time `json:"at"`
	Reason string    `json:"reason"`
	// Output is its last warnings and errors. Only root and the agent's own account are shown them.
	Output []string `json:"output,omitempty"`
}

// forGuest returns the status without what an account that cannot read the journal must not see.
func (s *Status) forGuest() *Status {
	if s == nil {
		return nil
	}
	shown := *s
	if exit := s.Sidecar.LastExit; exit != nil {
		shown.Sidecar.LastExit = &Exit{At: exit.At, Reason: exit.Reason}
	}
	shown.Workloads = nil
	for i := range s.Workloads {
		shown.Workloads = append(shown.Workloads, *s.Workloads[i].forGuest())
	}
	return &shown
}
