package lifecycle

import (
	"cmp"
	"slices"
	"time"

	"mesh.internal/onboarding/agent/state"
)

// outdatedDrain is how long connections keep a policy that the mesh has changed. With the
// time to notice that, it stays within the 45 s that a pod's connections get.
const outdatedDrain = 35 * time.Second

func (m *Machine) drain(f Facts, sidecar *state.Deployment) {
	m.Sidecars.Draining = append(slices.Clone(m.Sidecars.Draining), state.Drain{Sidecar: sidecar, Since: f.Now.Round(0)})
}

func (m *Machine) endOldestDrain() {
	if drains := slices.Clone(m.Sidecars.Draining); len(drains) > 0 {
		drains[0].Ending, m.Sidecars.Draining = true, drains
	}
}

// followDrains ends each draining sidecar when its time has come, and forgets it once it has gone.
func (m *Machine) followDrains(f Facts) {
	var kept []state.Drain
	for _, drain := range m.Sidecars.Draining {
		if known := f.Drains[drain.Sidecar.Slot()]; !known.Ended {
			kept = append(kept, m.followDrain(f, drain, known))
		}
	}
	m.Sidecars.Draining = kept
	// A stray may be all that carries traffic until the active sidecar does.
	if active := m.Sidecars.Active; f.Run.Ready() && active != nil && !m.unknown {
		for _, slot := range slices.DeleteFunc(m.strays, m.inUse) {
			m.drain(f, active.At(placeOf(slot, f)))
		}
		m.strays = nil
	}
}

func (m *Machine) followDrain(f Facts, drain state.Drain, known Drain) state.Drain {
	active := m.Sidecars.Active
	drain.Closed = drain.Closed || known.Closed
	// Two revisions of Istio may write one policy in different ways.
	if drain.Sidecar.Sidecar().GetRevision() != active.Sidecar().GetRevision() {
		drain.Policy = cmp.Or(drain.Policy, f.Policy)
	}
	if drain.Outdated.IsZero() && f.Policy != "" && known.Policy != "" && f.Policy != known.Policy && f.Policy != drain.Policy {
		drain.Outdated = f.Now.Round(0)
	}
	// Even with no time to drain, the listeners close first, so that no connection that is just being made is lost.
	over := drain.Closed && (f.lostAddressOf(drain.Sidecar) || m.passed(f, m.DrainEnd(drain), 0))
	drain.Ending = drain.Ending || known.Idle || over || f.Barred
	return drain
}

// DrainEnd returns when a draining sidecar's last connections are cut.
func (m *Machine) DrainEnd(drain state.Drain) time.Time {
	end := drain.Since.Add(m.Config(nil).LongestDrain())
	if early := drain.Outdated.Add(outdatedDrain); !drain.Outdated.IsZero() && early.Before(end) {
		return early
	}
	return end
}
