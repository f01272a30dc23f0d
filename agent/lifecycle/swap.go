package lifecycle

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

const (
	// maxSidecars counts the active one, the one that starts beside it, and those that drain.
	maxSidecars = 3
	// defaultReadyTimeout holds for a swap that has no trial.
	defaultReadyTimeout = 2 * time.Minute
)

// swap is what is not stored of a sidecar's start beside the active one.
type swap struct {
	began time.Time
	// planeWasAway says that the link was down while the sidecar waited for istiod.
	planeWasAway bool
	// adopted says that an earlier agent started the sidecar, and may have let it take over without being able to store that.
	adopted bool
	// restart is the Facts.Restart that it answers.
	restart int
	// refused says why the host has given up overlapping, until its sidecar is next restarted.
	refused string
	// overlaps and withdrawal say how the next change will be made.
	overlaps   bool
	withdrawal string
}

// way is how a host gets to another sidecar. With neither field set, the new one starts beside the old.
type way struct {
	wait bool
	// withdraw says why the old one must stop first.
	withdraw string
}

func (m *Machine) wayTo(f Facts, next *state.Deployment) way {
	active, draining := m.Sidecars.Active, len(m.Sidecars.Draining)+len(m.strays)
	from, to := active.Sidecar(), next.Sidecar()
	switch {
	case m.unknown:
		return way{withdraw: "the agent has no record of the sidecar that runs"}
	case from.GetMode() != to.GetMode():
		return way{withdraw: "the mode changes"}
	case from.GetMode() == onboardingv1.Mode_MODE_PROXYLESS:
		return way{withdraw: "a proxyless application can have only one sidecar"}
	case from.GetServiceAccount() != to.GetServiceAccount() || from.GetNamespace() != to.GetNamespace() || from.GetTrustDomain() != to.GetTrustDomain():
		return way{withdraw: "the identity changes"}
	case active.Config.AcceptsHBONE() && !next.Config.AcceptsHBONE():
		return way{withdraw: "the host stops taking HBONE"}
	case m.swap.refused != "":
		return way{withdraw: m.swap.refused}
	case m.adopted && f.Run.Readiness == nil && f.Run.Process.Failure == nil:
		return way{wait: true}
	// A sidecar that the stored state does not name would be taken for a stray.
	case f.DiskProblem != "" && (m.trial.failure != "" || m.forced(f)):
		return way{withdraw: f.DiskProblem}
	case !f.Run.WasReady && draining == 0:
		return way{withdraw: "the sidecar has never been ready"}
	case f.Room.Unknown, draining >= maxSidecars-1, draining > 0 && f.Room.Problem != "":
		return way{wait: true}
	}
	return way{withdraw: f.Room.Problem}
}

// mustWithdraw begins a swap if a change is due and can overlap, and otherwise reports whether the host must be withdrawn for one.
func (m *Machine) mustWithdraw(f Facts) bool {
	next := m.change(f)
	if next == nil || m.Sidecars.Swap != nil {
		return false
	}
	undo := m.trial.failure != ""
	required := undo || m.forced(f)
	switch way := m.wayTo(f, next.Active); {
	case way.withdraw != "":
		m.swap.withdrawal = way.withdraw
		return required || !m.hasCallers || !f.Permit.GetOverlapOnly()
	case !required && f.DiskProblem != "":
	case !way.wait:
		m.beginSwap(f, *next, required)
	case required && (len(m.Sidecars.Draining) >= maxSidecars-1 || f.Room.Problem != ""):
		m.endOldestDrain()
	}
	return false
}

func (m *Machine) beginSwap(f Facts, next state.Sidecars, required bool) {
	active, begun := m.Sidecars.Active, &state.Swap{Required: required}
	if next.Active.Sidecar().GetGeneration() == active.Sidecar().GetGeneration() && m.trial.failure == "" {
		_, begun.OwnChange = m.ownRestart(f)
	}
	// The application goes on as it is, so a new probe has a trial of its own afterwards.
	next.Active = next.Active.At(m.freePlace(f))
	next.Active.Config.BootConfig = proto.CloneOf(next.Active.Config.BootConfig)
	if m.trial.failure == "" {
		next.Active.Config.Probe = active.Config.GetProbe()
	}
	m.noteOutcome()
	next.Swap, next.Draining, next.Waiting = nil, nil, nil
	begun.Outcome, m.Sidecars.Swap = next, begun
	m.swap, m.SwapProblem = swap{began: f.Now, restart: f.Restart}, ""
	m.Swaps++
}

// freePlace never returns the first slot, whose ports must lead to the sidecar in use.
func (m *Machine) freePlace(f Facts) state.Place {
	slot := uint8(1)
	for m.inUse(slot) || slices.Contains(m.strays, slot) {
		slot++
	}
	return placeOf(slot, f)
}

func placeOf(slot uint8, f Facts) state.Place {
	if slot == 0 {
		return state.Place{}
	}
	first := f.SwapPort + 2*uint16(slot-1)
	return state.Place{Slot: slot, StatusPort: first, AdminPort: first + 1}
}

func (m *Machine) inUse(slot uint8) bool {
	return slices.ContainsFunc(m.Sidecars.Running(), func(d *state.Deployment) bool { return d.Slot() == slot })
}

// followSwap lets the new sidecar take over once it is ready, and reports whether it has. It gives up one that fails.
func (m *Machine) followSwap(f Facts) (tookOver bool) {
	begun := m.Sidecars.Swap
	if begun == nil {
		return false
	}
	next, offer := begun.Outcome.Active, f.Offer.GetSidecar()
	m.swap.planeWasAway = m.swap.planeWasAway || !f.Connected
	if begun.Required && !f.Connected {
		// With no istiod, a sidecar that started alone would do no better.
		m.swap.began, m.swap.planeWasAway = f.Now, false
	}
	failure := m.swapFailure(f)
	switch {
	case f.Exit != "":
		m.abandonSwap(f, "")
	case m.trial.failure == "" && f.lostAddressOf(next) && moved(next, m.refreshed(f)):
		m.abandonSwap(f, "the host's address changed")
	case f.DiskProblem != "" && (failure != "" || f.Next.Process.PID == 0 && !m.swap.adopted):
		m.abandonSwap(f, f.DiskProblem)
	case !begun.Required && !m.swap.adopted && offer != nil && begun.OwnChange == "" && offer.GetGeneration() != next.Sidecar().GetGeneration():
		m.abandonSwap(f, "the group has changed again")
	case failure == "":
		if f.Next.Ready() {
			m.takeOver(f)
			return true
		}
	case begun.Required || strings.Contains(failure, "Address already in use"):
		m.abandonSwap(f, failure)
		m.swap.refused = "no sidecar could start beside the old one: " + failure
	case m.swap.planeWasAway && f.Next.Crashes == 0 && (f.Next.Readiness == nil || f.Next.Readiness.Rejected == "") && !f.Next.Ready():
		m.abandonSwap(f, "the plane was away while the new sidecar started")
	default:
		m.rejectSwap(f, failure)
	}
	return false
}

func readyTimeoutOf(begun *state.Swap) time.Duration {
	return cmp.Or(cmp.Or(begun.Outcome.Trial, &state.Trial{}).ReadyTimeout, defaultReadyTimeout)
}

// swapFailure does not wait for a rejection to be mended, since the new sidecar takes a share of connections from the time that it listens.
func (m *Machine) swapFailure(f Facts) string {
	switch next := f.Next; {
	case next.Crashes >= maxTrialCrashes:
		return fmt.Sprintf("the new sidecar failed %d times: %s", next.Crashes, next.problem())
	case next.Readiness != nil && next.Readiness.Rejected != "":
		return "the new sidecar rejects its configuration: " + next.Readiness.Rejected
	case next.Inbound.NoListener != "" && f.Run.Inbound.NoListener == "":
		return next.Inbound.NoListener
	case !next.Ready() && m.passed(f, m.swap.began, readyTimeoutOf(m.Sidecars.Swap)):
		return fmt.Sprintf("the new sidecar was not ready after %s: %s", readyTimeoutOf(m.Sidecars.Swap), next.problem())
	}
	return ""
}

func (m *Machine) takeOver(f Facts) {
	old, next := m.Sidecars, m.Sidecars.Swap.Outcome
	next.Draining, next.Waiting = old.Draining, old.Waiting
	m.Sidecars = next
	m.drain(f, old.Active)
	m.started, m.trial, m.stuck, m.Kill, m.Start = f.Now, trial{}, stuck{}, 0, true
	m.restarted = max(m.restarted, m.swap.restart)
}

func (m *Machine) abandonSwap(f Facts, problem string) {
	next := m.Sidecars.Next()
	m.Sidecars.Swap, m.SwapProblem = nil, problem
	m.drain(f, next)
}

// rejectSwap holds the failure against the change.
func (m *Machine) rejectSwap(f Facts, failure string) {
	if begun := m.Sidecars.Swap; begun.OwnChange != "" {
		m.rejectedOwn, m.ownProblem = begun.OwnChange, failure
	} else {
		m.Sidecars.Rejected, m.Sidecars.Problem = m.Sidecars.Next().Sidecar().GetGeneration(), failure
	}
	m.restarted = max(m.restarted, m.swap.restart)
	m.abandonSwap(f, failure)
}

// alone returns what a host has once no sidecar runs.
func alone(s state.Sidecars) state.Sidecars {
	s.Swap, s.Draining = nil, nil
	if s.Active.Slot() != 0 {
		s.Active = s.Active.At(state.Place{})
	}
	return s
}

// pending returns the sidecar that the host wants next, whether or not it has its turn, or nil.
func (m *Machine) pending(f Facts) *state.Deployment {
	switch {
	case m.Sidecars.Active == nil || f.Exit != "":
		return nil
	case m.trial.failure != "":
		return m.Sidecars.Previous
	}
	// The plane gives a host's own change its turn first.
	own, _ := m.ownRestart(f)
	switch staged := m.staged(f); {
	case staged != "" && staged == f.Permit.GetGeneration():
		return m.candidate(f)
	case m.forced(f):
		return cmp.Or(own, m.Sidecars.Active)
	case staged != "" && (own == nil || m.Sidecars.Trial != nil && m.hasCallers):
		return m.candidate(f)
	}
	return own
}

// askForTurn works out what the plane is told of the host's next change. A host that could not use a turn yet asks for none.
func (m *Machine) askForTurn(f Facts) {
	m.Staged, m.OwnChange, m.WantsRoom, m.swap.overlaps = m.staged(f), m.wantedTurn(f), false, m.Sidecars.Swap != nil
	if m.Phase != Running {
		return
	}
	m.swap.withdrawal = ""
	next := m.pending(f)
	if next == nil || m.Sidecars.Swap != nil {
		return
	}
	way := m.wayTo(f, next)
	m.WantsRoom = way.withdraw == "" || way.withdraw == f.Room.Problem
	m.swap.overlaps, m.swap.withdrawal = way.withdraw == "", way.withdraw
	if way.wait {
		m.Staged = ""
		if m.Sidecars.Trial == nil {
			m.OwnChange = ""
		}
	}
}

// Replacing reports whether a new sidecar is starting, or the host wants one.
func (m *Machine) Replacing(f Facts) bool { return m.Sidecars.Swap != nil || m.pending(f) != nil }

// SwapWarning says why a change will take the host out of rotation, or why it must wait.
func (m *Machine) SwapWarning() string {
	switch {
	case m.Phase != Running:
	case m.swap.withdrawal != "":
		return "the host will be withdrawn for its next change, since " + m.swap.withdrawal
	case m.WantsRoom && len(m.Sidecars.Draining) >= maxSidecars-1:
		return "the next change waits until one of the two draining sidecars has ended; to end them sooner, lower the group's annotation onboarding.mesh.internal/drain-limit"
	}
	return ""
}
