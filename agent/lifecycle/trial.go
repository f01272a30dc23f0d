package lifecycle

import (
	"cmp"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"mesh.internal/onboarding/agent/state"
)

// maxTrialCrashes allows for a port that the old sidecar is slow to give up.
const maxTrialCrashes = 3

// blame says what an undo shows about the change.
type blame int

const (
	// blameChange means that the change failed, which halts it for the whole group.
	blameChange blame = iota
	// blameNobody means that it could not be tried to the end.
	blameNobody
	// blameUnknown means that the host did not serve before the change either.
	blameUnknown
)

// trial is how a change has gone since its sidecar was started.
type trial struct {
	wellSince time.Time
	// crashes is their number when the sidecar was last well.
	crashes int
	wasWell bool
	// planeWasAway says that the link was down while the sidecar waited for istiod.
	planeWasAway bool
	// aloneSince is when the plane first said that other hosts serve while this one does not.
	aloneSince time.Time
	// failure says why the change must be undone.
	failure string
	blame   blame
}

func (m *Machine) newTrial(f Facts) *state.Trial {
	return &state.Trial{
		ReadyTimeout: f.Permit.GetReadyTimeout().AsDuration(), Soak: f.Permit.GetSoak().AsDuration(),
		NeedsProbe: m.answered, Unproven: f.Permit.GetUnproven(), OwnChange: f.Permit.GetOwnChange(),
	}
}

func (m *Machine) judgeTrial(f Facts) {
	terms, t := m.Sidecars.Trial, &m.trial
	if terms == nil || m.Phase != Running || t.failure != "" || m.Sidecars.Swap != nil {
		return
	}
	well := f.Run.Ready() && m.captured(f) && (!terms.NeedsProbe || f.Run.answers())
	t.planeWasAway = !f.Run.Ready() && (t.planeWasAway || !f.Connected)
	switch {
	case m.superseded(f):
		t.failure, t.blame = "the group has changed again", blameNobody
	case t.wasWell && f.Run.Crashes > t.crashes:
		t.failure = "the new sidecar crashed during the soak"
	case !well && f.Run.Crashes >= maxTrialCrashes:
		t.failure = fmt.Sprintf("the new sidecar failed %d times: %s", f.Run.Crashes, m.Fitness(f).GetMessage())
	case !well:
		t.wellSince = (time.Time{})
		if !m.passed(f, m.started, terms.ReadyTimeout) {
			return
		}
		t.failure = fmt.Sprintf("the host was not healthy %s after the change: %s", terms.ReadyTimeout, m.Fitness(f).GetMessage())
		if t.planeWasAway {
			t.blame = blameNobody
		}
	case terms.Unproven && !f.Run.answers():
		t.wellSince = time.Time{}
		m.awaitApplication(f)
	default:
		t.wasWell, t.crashes = true, f.Run.Crashes
		if t.wellSince.IsZero() {
			t.wellSince = f.Now
		}
		if m.passed(f, t.wellSince, terms.Soak) {
			m.Sidecars.Trial = nil
		}
	}
}

// superseded reports whether a trial must end at once because the group has changed again. A host
// that serves waits for its next turn instead, unless the plane would stop naming its identity.
func (m *Machine) superseded(f Facts) bool {
	offer, active, previous := f.Offer.GetSidecar(), m.Sidecars.Active.Sidecar(), m.Sidecars.Previous.Sidecar()
	if offer == nil || offer.GetGeneration() == active.GetGeneration() || m.Sidecars.Trial.OwnChange != "" {
		return false
	}
	abandoned := func(inUse, offered, proven string) bool { return inUse != offered && inUse != proven }
	return !m.hasCallers || !f.paced() || abandoned(active.GetRevision(), offer.GetRevision(), previous.GetRevision()) ||
		abandoned(active.GetServiceAccount(), offer.GetServiceAccount(), previous.GetServiceAccount())
}

// awaitApplication keeps the trial of a host open whose application failed before the change too, since the
// change may be its cure. Once other hosts serve without the change, the old sidecar is the better bet.
func (m *Machine) awaitApplication(f Facts) {
	t := &m.trial
	if !f.Permit.GetOthersServe() {
		t.aloneSince = time.Time{}
		return
	}
	t.aloneSince = cmp.Or(t.aloneSince, f.Now)
	if m.passed(f, t.aloneSince, m.Sidecars.Trial.ReadyTimeout) {
		t.failure, t.blame = "the host does not serve after the change, and others serve without it", blameUnknown
	}
}

// undo returns the host to the sidecar that it had, with the roots of today.
func (m *Machine) undo() *state.Sidecars {
	failed, previous := m.Sidecars.Active, *m.Sidecars.Previous
	previous.Config.BootConfig = proto.CloneOf(previous.Config.BootConfig)
	previous.Config.MeshRoots, previous.Config.RevocationList = failed.Config.GetMeshRoots(), failed.Config.GetRevocationList()
	// The host may have moved during the trial.
	previous.Config.Sidecar.Name, previous.Config.Sidecar.Address, previous.Local.Address = failed.Sidecar().GetName(),
		failed.Sidecar().GetAddress(), failed.Local.Address
	switch {
	case m.Sidecars.Trial.OwnChange != "":
		return &state.Sidecars{Active: &previous, Rejected: m.Sidecars.Rejected, Problem: m.Sidecars.Problem}
	case m.trial.blame == blameChange:
		return &state.Sidecars{Active: &previous, Rejected: failed.Sidecar().GetGeneration(), Problem: m.trial.failure}
	}
	return &state.Sidecars{Active: &previous}
}

// noteOutcome remembers, as the sidecar is replaced, what must not be tried again straight away.
func (m *Machine) noteOutcome() {
	switch terms := m.Sidecars.Trial; {
	case m.trial.failure == "":
		m.rejectedOwn = ""
	case terms.OwnChange != "":
		m.rejectedOwn, m.ownProblem = terms.OwnChange, m.trial.failure
	case m.trial.blame == blameUnknown:
		m.postponed = m.Sidecars.Active.Sidecar().GetGeneration()
	}
}
