package lifecycle

import "time"

// An exit that will be cut off keeps these last parts of its time for the steps after the withdrawal.
const (
	toDeregister = reconnectTimeout + 2*time.Second
	// toDrain is a second more than Istio's default for a drain.
	toDrain = 6 * time.Second
)

// outOfTime reports whether a withdrawal must end now, for the exit to finish before the agent is killed.
func (m *Machine) outOfTime(f Facts) bool {
	return !f.KilledAt.IsZero() && m.passed(f, f.KilledAt, -toDrain-toDeregister)
}

// DrainBy returns when the sidecar must have gone, if the agent will be killed at a time. Both may be the zero time.
func DrainBy(killedAt time.Time) time.Time {
	if killedAt.IsZero() {
		return killedAt
	}
	return killedAt.Add(-toDeregister)
}
