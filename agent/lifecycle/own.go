package lifecycle

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"google.golang.org/protobuf/proto"

	"mesh.internal/onboarding/agent/state"
)

// refreshed returns the active sidecar with what has changed of this host alone: its labels, address or local settings.
func (m *Machine) refreshed(f Facts) *state.Deployment {
	active := m.Sidecars.Active
	if f.Offer.GetSidecar().GetGeneration() == active.Sidecar().GetGeneration() {
		if candidate := m.candidate(f); candidate != nil {
			// A new probe has a trial of its own.
			candidate.Config.Probe = active.Config.GetProbe()
			return candidate
		}
	}
	config := proto.CloneOf(active.Config.BootConfig)
	if offer := f.Offer.GetSidecar(); offer != nil {
		config.Sidecar.Name, config.Sidecar.Address, config.Sidecar.Restart = offer.GetName(), offer.GetAddress(), offer.GetRestart()
	}
	return &state.Deployment{Config: state.Config{BootConfig: config}, Version: active.Version, Local: *cmp.Or(f.Local, &active.Local)}
}

// ownRestart returns the sidecar that the host's own settings call for, and a name for that change. It is nil if there is none to make.
func (m *Machine) ownRestart(f Facts) (next *state.Deployment, name string) {
	active, next := m.Sidecars.Active, m.refreshed(f)
	asked := f.Restart != m.restarted
	if !differs(active, next) && !asked {
		return nil, ""
	}
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(next.Sidecar())
	if asked {
		encoded = fmt.Append(encoded, f.Restart)
	}
	sum := sha256.Sum256(fmt.Append(encoded, next.Local))
	name = "restart-" + hex.EncodeToString(sum[:6])
	if name == m.rejectedOwn {
		return nil, ""
	}
	return next, name
}

// ownChange returns what the host would have after a restart for its own reasons, or nil if it makes none now.
func (m *Machine) ownChange(f Facts) *state.Sidecars {
	sidecars := m.Sidecars
	active := sidecars.Active
	next, name := m.ownRestart(f)
	forced := m.forced(f)
	switch {
	case next == nil && !forced:
		return nil
	case !forced && sidecars.Trial == nil && name == f.Permit.GetOwnChange():
		sidecars.Previous, sidecars.Trial = active, m.newTrial(f)
	case !forced && m.hasCallers && f.paced():
		return nil
	}
	sidecars.Active = cmp.Or(next, active)
	return &sidecars
}

// forced reports whether the sidecar cannot go on as it is, so that there is nothing to wait for or to go back to.
func (m *Machine) forced(f Facts) bool {
	return f.Run.Readiness != nil && f.Run.Readiness.Stale || m.unknown || m.mendsSidecar(f) || moved(m.Sidecars.Active, m.refreshed(f))
}

func differs(from, to *state.Deployment) bool {
	return from.Local != to.Local || !proto.Equal(from.Sidecar(), to.Sidecar())
}

func moved(from, to *state.Deployment) bool {
	return from.Sidecar().GetName() != to.Sidecar().GetName() ||
		from.Sidecar().GetAddress() != to.Sidecar().GetAddress() || from.Local.Address != to.Local.Address
}

// wantedTurn names the change of its own for which the host needs a turn, from when it asks until the change has passed its trial.
func (m *Machine) wantedTurn(f Facts) string {
	if trial := m.Sidecars.Trial; trial != nil {
		return trial.OwnChange
	}
	if begun := m.Sidecars.Swap; begun != nil {
		return cmp.Or(begun.Outcome.Trial, &state.Trial{}).OwnChange
	}
	if m.Sidecars.Active == nil || f.Exit != "" || f.DiskProblem != "" || !f.paced() {
		return ""
	}
	if next, name := m.ownRestart(f); next != nil {
		return name
	}
	if f.Run.NewProbe != nil && f.Run.NewProbe.Passing && m.NewProbe != nil {
		return m.NewProbe.change()
	}
	return ""
}

// OwnWarning says so if a change of the host's own labels or settings is not in force.
func (m *Machine) OwnWarning(f Facts) string {
	switch {
	case m.OwnChange != "" && m.OwnChange != f.Permit.GetOwnChange() && m.Sidecars.Trial == nil && m.Sidecars.Swap == nil && m.Phase == Running:
		return "a restart, or a change of the host's labels, sidecar settings or probe, waits for its turn; that takes long only if the group's disruption budget is in use or the plane is away"
	case m.undidOwnChange(f):
		return "the host undid its last restart, or the last change of its labels or sidecar settings: " + m.ownProblem + "; correct that, and restart the sidecar to try again"
	}
	return ""
}

// undidOwnChange reports whether the host's own settings call for a sidecar that it has tried and given up.
func (m *Machine) undidOwnChange(f Facts) bool {
	if m.rejectedOwn == "" || m.Sidecars.Active == nil || !differs(m.Sidecars.Active, m.refreshed(f)) {
		return false
	}
	next, _ := m.ownRestart(f)
	return next == nil
}
