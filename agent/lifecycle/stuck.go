package lifecycle

import (
	"time"

	"mesh.internal/onboarding/backoff"
)

const (
	// The wait before a stuck sidecar is restarted. It doubles with each restart that does not help.
	firstPatience, longestPatience = 10 * time.Second, 5 * time.Minute
	// recovered is how long a sidecar must have run for the patience to start from the beginning.
	recovered = 10 * time.Minute
)

// stuck follows a sidecar that runs and cannot carry traffic.
type stuck struct {
	pid   int
	since time.Time
	// restarts counts the earlier processes that were ended for it.
	restarts int
}

// judgeStuck sets Kill for a process that has been stuck for long enough in a way that a restart may cure.
func (m *Machine) judgeStuck(f Facts) {
	run, s := f.Run, &m.stuck
	if m.Kill != 0 && m.Kill != run.Process.PID {
		s.restarts++
	}
	m.Kill = 0
	// istiod does not send rejected configuration again, not even once a port that Envoy needed is free.
	rejects := f.RestartRejecting && !run.Ready() && run.Readiness != nil && run.Readiness.Rejected != "" && run.Inbound.NoListener == ""
	hangs := run.Readiness != nil && run.Readiness.Hung
	if m.Phase != Running || run.Process.PID == 0 || !hangs && !rejects {
		s.pid = 0
		if run.Ready() && f.Now.Sub(run.Process.Started) > recovered {
			s.restarts = 0
		}
		return
	}
	if s.pid != run.Process.PID {
		s.pid, s.since = run.Process.PID, f.Now
	}
	if m.passed(f, s.since, backoff.Delay(s.restarts, firstPatience, longestPatience)) {
		m.Kill = s.pid
	}
}
