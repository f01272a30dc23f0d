package host

import (
	"time"

	"mesh.internal/onboarding/identity"
)

// ecsStopTimeout is the time from SIGTERM to SIGKILL. A task definition can change it, but the task's metadata does not say so.
const ecsStopTimeout = 30 * time.Second

func (h *Host) inECS() bool {
	return h.machine.source != nil && h.machine.source.Kind() == identity.KindECS
}

// killedAt returns when ECS will end an agent that it has told to stop, or the zero time.
func (h *Host) killedAt() time.Time {
	if !h.inECS() || !h.exit.stopping {
		return time.Time{}
	}
	return h.exit.stopBegan.Add(ecsStopTimeout)
}

// awaitsSignal reports whether ECS is stopping the task's other containers, which need the sidecar for their last calls.
func (m *member) awaitsSignal() bool {
	return m.host.inECS() && m.host.machine.notice != "" && m.host.exitReason() == "" && m.link.barred == ""
}

// endsWithTask reports whether the member's enrollment should go at this stop. A task never returns, and a container that ECS restarts has its proof.
func (m *member) endsWithTask() bool { return m.host.inECS() && m.host.exit.stopping && !m.byToken() }
