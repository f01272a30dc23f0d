package lifecycle

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/capture"
)

// ForwardFacts is all that decides which of the host's ports lead to one of its several workloads.
type ForwardFacts struct {
	Now time.Time
	// Wanted are those at which the mesh calls it, and Status the one for its sidecar's metrics.
	Wanted []*onboardingv1.Forward
	Status capture.Forward
	// Linger is how long callers may go on using a port that is no longer wanted.
	Linger time.Duration
	// Neighbours are the ports that other workloads hold or are to have, and Host those of the host's own programs.
	Neighbours, Host []uint16
	// SSH are those of Host that no workload may keep, and Named those that root has given to this one.
	SSH, Named []uint16
	// Refused is from the last outcome. Moving says that the application may itself be among the host's programs.
	Refused []uint16
	Moving  bool
}

// Forwarding is the outcome of NextForwards.
type Forwarding struct {
	Forwards []state.Forward
	// Refused are the wanted ports that a program of the host has been seen on. A workload must not get one while that program restarts.
	Refused []uint16
	// Problem says why no request can arrive. Warnings are for a workload that some requests do reach.
	Problem  string
	Warnings []string
}

// NextForwards gives a workload the ports that are free. It keeps those that it holds, whoever else wants them. One that has
// none yet needs all of its group's, since callers would otherwise reach another server at the rest.
func NextForwards(held []state.Forward, f ForwardFacts) (next Forwarding) {
	holds := func(port uint16) bool {
		return slices.ContainsFunc(held, func(h state.Forward) bool { return h.HostPort == port })
	}
	var granted []state.Forward
	var refused []uint16
	var declaredProblem string
	var alsoTaken []string
	grant := func(forward capture.Forward, fix string) (problem string) {
		same := slices.IndexFunc(granted, func(g state.Forward) bool { return g.HostPort == forward.HostPort })
		holder, guarded := "", forward != f.Status && !slices.Contains(f.Named, forward.HostPort)
		switch {
		case same >= 0 && granted[same].Forward == forward:
			return ""
		case same >= 0:
			holder = "another port of this workload"
		case forward != f.Status && config.IsOwnPort(forward.HostPort):
			holder = "the agent and its sidecars"
		case slices.Contains(f.SSH, forward.HostPort):
			holder = "SSH"
		case holds(forward.HostPort):
		case guarded && slices.Contains(f.Refused, forward.HostPort):
			holder, refused = "a program outside the workload, or has been", append(refused, forward.HostPort)
		case slices.Contains(f.Neighbours, forward.HostPort):
			holder = "another workload"
		case slices.Contains(f.Host, forward.HostPort):
			holder = "a program outside the workload"
			if guarded && !f.Moving {
				refused = append(refused, forward.HostPort)
			}
		}
		if holder != "" {
			return fmt.Sprintf("port %d of the host is in use by %s, so it does not lead to this workload; %s", forward.HostPort, holder, fix)
		}
		granted = append(granted, state.Forward{Forward: forward})
		if slices.Contains(f.Host, forward.HostPort) {
			next.Warnings = append(next.Warnings,
				fmt.Sprintf("a program outside the workload listens on port %d of the host, and gets none of its requests; give one of the two another port",
					forward.HostPort))
		}
		return ""
	}
	for _, wanted := range f.Wanted[:min(len(f.Wanted), onboardingv1.MaxForwards)] {
		if min(wanted.GetHostPort(), wanted.GetPort()) == 0 || max(wanted.GetHostPort(), wanted.GetPort()) > math.MaxUint16 {
			continue
		}
		fix := "add the Service's port to the group's template.ports, and give it a host port"
		if wanted.GetName() != "" {
			fix = fmt.Sprintf("choose a free one with `join --host-port %.63s=PORT`, or hostPorts: {%.63[1]s: PORT} in the workload's file", wanted.GetName())
		}
		if problem := grant(capture.Forward{HostPort: uint16(wanted.GetHostPort()), Port: uint16(wanted.GetPort())}, fix); problem != "" { //nolint:gosec // Checked above.
			switch next.Warnings = append(next.Warnings, problem); {
			case wanted.GetName() == "":
			case declaredProblem == "":
				declaredProblem = problem
			default:
				alsoTaken = append(alsoTaken, wanted.GetName())
			}
		}
	}
	if len(alsoTaken) > 0 {
		declaredProblem += fmt.Sprintf(", and do the same for %.200s", strings.Join(alsoTaken, ", "))
	}
	isNew := !slices.ContainsFunc(held, func(h state.Forward) bool { return h.HostPort != f.Status.HostPort })
	if len(next.Warnings) > 0 && (len(granted) == 0 || isNew && declaredProblem != "") {
		granted, next = nil, Forwarding{Problem: cmp.Or(declaredProblem, next.Warnings[0])}
	}
	if problem := grant(f.Status, "stop that program, since Prometheus scrapes the sidecar there"); problem != "" {
		next.Warnings = append(next.Warnings, problem)
	}
	next.Forwards, next.Refused = slices.Concat(granted, lingering(held, granted, f)), refused
	return next
}

// lingering keeps the old host port of a port that has moved. A port that has gone is no longer captured, and would take plaintext.
func lingering(held, granted []state.Forward, f ForwardFacts) (kept []state.Forward) {
	for _, old := range held {
		if old.Until.IsZero() {
			old.Until = f.Now.Add(f.Linger).UTC()
		}
		moved := slices.ContainsFunc(granted, func(g state.Forward) bool { return g.Port == old.Port }) && !slices.Contains(f.SSH, old.HostPort)
		if moved && old.Until.After(f.Now) && len(kept) < onboardingv1.MaxForwards && !slices.ContainsFunc(granted, func(g state.Forward) bool { return g.HostPort == old.HostPort }) {
			kept = append(kept, old)
		}
	}
	return kept
}
