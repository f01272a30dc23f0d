package janitor

import "time"

// brakeMinimum is the fewest hosts whose loss can apply the brake.
const brakeMinimum = 3

// Timers say how long a host may be in trouble.
type Timers struct {
	// LostAfter is the silence within which a host is withdrawn, and RemoveAfter that after which it is removed.
	LostAfter, RemoveAfter time.Duration
	// Grace is how long a host stays once policy no longer admits it.
	Grace time.Duration
	// BrakeLimit is the longest that the brake holds a host.
	BrakeLimit time.Duration
}

// member is what a sweep needs to know of a host. A zero time means that it has not happened.
type member struct {
	silentSince, lostAt, unadmittedSince time.Time
	released                             bool
}

// action is what a sweep wants done with a host.
type action int

const (
	keep action = iota
	hold
	withdraw
	remove
	dismiss
)

// sweep decides the fate of a group's hosts. No timer counts from before
// awake, when the plane could last be blamed, or from before braked, when the
// brake last held: hosts that are on their way back get their full time.
func (t Timers) sweep(members []member, awake, braked, now time.Time) []action {
	var present, silent, unadmitted int
	for _, m := range members {
		if m.lostAt.IsZero() && !m.released {
			present++
			if !m.silentSince.IsZero() {
				silent++
			}
			if !m.unadmittedSince.IsZero() {
				unadmitted++
			}
		}
	}
	most := func(count int) bool { return count >= brakeMinimum && 2*count > present }
	passed := func(wait time.Duration, starts ...time.Time) bool {
		for _, start := range starts {
			if now.Sub(start) < wait {
				return false
			}
		}
		return true
	}
	judge := func(m member, since time.Time, wait time.Duration, brake bool, outcome action) action {
		overridden := m.released || passed(t.BrakeLimit, since)
		switch {
		case since.IsZero():
			return keep
		case brake && !overridden:
			return hold
		case passed(wait, since, awake) && (overridden || passed(min(wait, t.LostAfter), braked)):
			return outcome
		default:
			return keep
		}
	}
	actions := make([]action, len(members))
	for i, m := range members {
		switch {
		case m.lostAt.IsZero():
			// The last sixth is for the sweep's own interval and the writes.
			actions[i] = judge(m, m.silentSince, t.LostAfter*5/6, most(silent), withdraw)
		case passed(t.RemoveAfter, m.silentSince, awake) && passed(t.RemoveAfter-t.LostAfter, m.lostAt):
			actions[i] = remove
		}
		actions[i] = max(actions[i], judge(m, m.unadmittedSince, t.Grace, most(unadmitted), dismiss))
	}
	return actions
}
