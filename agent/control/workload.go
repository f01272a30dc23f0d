package control

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"mesh.internal/onboarding/sidecar/capture"
)

// ErrNoWorkload means that the agent has no workload of some name.
var ErrNoWorkload = errors.New("the host has no such workload")

// Workload is what sets one of a host's several workloads apart.
type Workload struct {
	Name  string   `json:"name"`
	Units []string `json:"units"`
	// RestartUnits run as they did before the workload had them.
	RestartUnits []string `json:"restartUnits"`
	// Address is that of its network namespace, to which Forwards lead.
	Address  string            `json:"address"`
	Forwards []capture.Forward `json:"forwards"`
	// Leaving says that its file has gone, and LeaveError why it cannot be removed.
	Leaving    bool   `json:"leaving,omitempty"`
	LeaveError string `json:"leaveError,omitempty"`
}

// WorkloadName is empty for a whole host, and for no status.
func (s *Status) WorkloadName() string {
	if s == nil || s.Workload == nil {
		return ""
	}
	return s.Workload.Name
}

// Of returns the status of a workload, or for "" that of the host.
func (s Status) Of(workload string) (Status, error) {
	if workload == "" {
		return s, nil
	}
	for _, each := range s.Workloads {
		if each.Workload.Name == workload {
			return each, nil
		}
	}
	return Status{}, NoWorkload(workload)
}

// NoWorkload returns ErrNoWorkload for a name.
func NoWorkload(name string) error {
	return fmt.Errorf("%w as %s; `onboarding-agent status` lists those that it has", ErrNoWorkload, name)
}

// Each returns the status of each workload, or else that of the whole host.
func (s Status) Each() []Status {
	if len(s.Workloads) > 0 {
		return s.Workloads
	}
	return []Status{s}
}

// Worst returns the first of some workloads that does not serve, or else the first that has a broken step, or else the first.
func Worst(workloads []Status) *Status {
	at := slices.IndexFunc(workloads, func(s Status) bool { return !s.Serving })
	if at < 0 {
		at = slices.IndexFunc(workloads, func(s Status) bool { _, broken := s.Checks.Cause(); return broken })
	}
	return &workloads[max(at, 0)]
}

// Sum returns the status of a host with several workloads. Its verdict, its checks and its link are those of the worst.
func Sum(workloads []Status, warnings []string) Status {
	shown := Worst(workloads)
	sum := Status{
		Verdict: shown.Verdict, Fix: shown.Fix, Check: shown.Check, Checks: shown.Checks,
		Link: shown.Link, Phase: shown.Phase, AgentVersion: shown.AgentVersion,
		Serving: shown.Serving, SidecarReady: true, OutOfRotation: true, Cordons: slices.Clone(shown.Cordons), Warnings: append([]string{}, warnings...),
		Sidecar: Sidecar{MeshRoots: []string{}}, Workloads: workloads,
	}
	if !shown.Serving {
		sum.Verdict = "workload " + shown.Workload.Name + ": " + shown.Verdict
	}
	for _, each := range workloads {
		sum.SidecarReady, sum.OutOfRotation, sum.Address = sum.SidecarReady && each.SidecarReady,
			sum.OutOfRotation && each.OutOfRotation, cmp.Or(sum.Address, each.Address)
		sum.Cordons = slices.DeleteFunc(sum.Cordons, func(holder string) bool { return !slices.Contains(each.Cordons, holder) })
		for _, warning := range each.Warnings {
			sum.Warnings = append(sum.Warnings, "workload "+each.Workload.Name+": "+warning)
		}
	}
	return sum
}

// Flag returns what a command in a message needs in order to be about a workload, which may be "".
func Flag(workload string) string {
	if workload == "" {
		return ""
	}
	return " --workload " + workload
}
