// Package lifecycle is the agent's state machine. From facts alone it decides
// which sidecar runs and when it starts, when the host is withdrawn, and whether it is healthy. It
// does no I/O and reads no clock.
package lifecycle

import (
	"slices"
	"time"

	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// Phase is where a host is in its life. A swap happens within Running. Any other restart
// of the sidecar goes through Withdrawing and Draining, and every exit through Deregistering too.
type Phase string

// The phases.
const (
	// Waiting is before the host has a sidecar to run.
	Waiting Phase = "waiting"
	Running Phase = "running"
	// Withdrawing waits for callers to hear that the host is unhealthy.
	Withdrawing Phase = "withdrawing"
	// Draining waits for the sidecar to exit.
	Draining Phase = "draining"
	// Deregistering waits for the plane to remove the host's records.
	Deregistering Phase = "deregistering"
	Out           Phase = "out"
)

const (
	// The longest that an exit waits for the plane's word, with and without a link.
	answerTimeout    = 20 * time.Second
	reconnectTimeout = 5 * time.Second
)

// Machine is one workload's lifecycle.
type Machine struct {
	Phase Phase
	// Sidecars must be stored whenever it changes, before it is acted on.
	Sidecars state.Sidecars
	// Run rises whenever the sidecar is to start afresh. Facts.Run must then be cleared.
	Run int
	// Start says that this run's sidecar should have been started. It holds until the next run.
	Start bool
	// Swaps rises whenever a sidecar is to start beside the active one. Facts.Next must then be cleared.
	Swaps int
	// SwapProblem says why the last such sidecar did not take over, if it did not.
	SwapProblem string
	// WantsRoom says that a change is waiting which might overlap.
	WantsRoom bool
	// Kill is a process that is stuck and must be ended, so that another starts. It is 0 for none.
	Kill int
	// Staged is the generation that waits for a permit.
	Staged string
	// OwnChange names a change of this host alone that waits for a permit, or is being made.
	OwnChange string
	// NewProbe is nil unless one is being tried. Whenever it changes, Facts.Run.NewProbe must be cleared.
	NewProbe *NewProbe
	// Health is nil while a restarted agent does not know it.
	Health *onboardingv1.Health
	// Wake is when time alone will call for another step, if it will.
	Wake time.Time

	entered, started time.Time
	// adopted holds until the health of an earlier agent's sidecar is known.
	adopted bool
	// unknown marks a running sidecar of which there is no record.
	unknown bool
	// hasCallers says that some may still send the host traffic.
	hasCallers  bool
	withdrawnAt time.Time
	trial       trial
	stuck       stuck
	// answered says that the application answered when the host left rotation. A probe that goes by way of the sidecar fails once that drains.
	answered bool
	// permit is the last that the host held.
	permit *onboardingv1.Permit
	// rejectedOwn is a change of its own that the host undid, and ownProblem why.
	rejectedOwn, ownProblem string
	// postponed is a generation that the host undid, with no proof that it was at fault.
	postponed string
	// callersLeft is when the last caller had had time to hear of a withdrawal.
	callersLeft time.Time
	// restarted is the last Facts.Restart that a new sidecar has answered.
	restarted int
	swap      swap
	// strays are the slots of running sidecars that the stored state does not name.
	strays []uint8
}

// New returns the machine of a host on which sidecars may be running already, in these slots.
func New(stored state.Sidecars, slots []uint8, now time.Time) *Machine {
	if len(slots) == 0 {
		stored = alone(stored)
	}
	running := slices.Contains(slots, stored.Active.Slot()) || stored.Active == nil && len(slots) > 0
	m := &Machine{Phase: Waiting, Sidecars: stored, Start: running, entered: now, started: now,
		adopted: running, hasCallers: running, unknown: running && stored.Active == nil}
	m.swap.adopted = stored.Swap != nil && slices.Contains(slots, stored.Next().Slot())
	m.swap.began, m.strays = now, slices.DeleteFunc(slices.Clone(slots), m.inUse)
	if stored.Active != nil {
		m.Phase = Running
	}
	return m
}

// OutOfRotation reports whether every caller has had time to stop sending the host traffic.
func (m *Machine) OutOfRotation() bool { return !m.hasCallers }

// Step takes in the facts, and moves as far as they allow.
func (m *Machine) Step(f Facts) {
	m.Wake = time.Time{}
	m.followCallers(f)
	// A restart that has already cost the host its traffic goes on without the link.
	if f.Permit == nil && !m.hasCallers && (m.Phase == Withdrawing || m.Phase == Draining) {
		f.Permit = m.permit
	}
	m.permit = f.Permit
	tried := m.NewProbe
	m.applyLive(f)
	if m.NewProbe != tried {
		f.Run.NewProbe = nil
	}
	m.followDrains(f)
	if m.followSwap(f) {
		f.Run = f.Run.takenOverBy(f.Next)
	}
	m.judgeTrial(f)
	for run := m.Run; ; {
		next := m.next(f)
		if next == m.Phase {
			break
		}
		m.Phase, m.entered = next, f.Now
		if m.Run != run {
			f.Run, f.Stopped = Run{}, false
		}
	}
	m.Start = m.Start || m.mayStart(f)
	m.judgeStuck(f)
	m.askForTurn(f)
	m.Health = m.health(f)
	if m.Health != nil {
		m.adopted = false
	}
	if m.Health.GetHealthy() {
		m.hasCallers, m.withdrawnAt = true, time.Time{}
	}
}

// mayStart waits until istiod would answer, since a sidecar that starts too soon backs off for long.
func (m *Machine) mayStart(f Facts) bool {
	_, installed := f.binary(m.Sidecars.Active.Sidecar().GetPackage())
	return m.Phase == Running && installed && f.Run.Prepared && f.TunnelTried && !f.NoNetwork && f.InService && f.HasCredential
}

func (m *Machine) next(f Facts) Phase {
	exiting := f.Exit != ""
	switch m.Phase {
	case Waiting:
		if exiting {
			return Withdrawing
		}
		if first := m.candidate(f); first != nil {
			m.Sidecars, m.started = state.Sidecars{Active: first}, f.Now
			return Running
		}
	case Running:
		m.answered = f.Run.answers()
		if exiting || m.mustWithdraw(f) {
			return Withdrawing
		}
	case Withdrawing:
		return m.afterWithdrawing(f)
	case Draining:
		if f.Stopped {
			return m.afterDraining(f)
		}
	case Deregistering:
		if !exiting || f.Deregistered || f.Barred || f.Unreachable || m.passed(f, m.entered, reconnectTimeout) {
			return Out
		}
	case Out:
		if f.Barred {
			m.Sidecars = state.Sidecars{}
		}
		if !exiting {
			m.restart(f)
			return m.resting()
		}
	}
	return m.Phase
}

func (m *Machine) afterWithdrawing(f Facts) Phase {
	// An exit and an undo go ahead without the plane. Any other change waits for it.
	urgent := f.Exit != "" || m.trial.failure != ""
	patience := reconnectTimeout
	if f.Connected {
		patience = answerTimeout
	}
	switch {
	case !urgent && m.change(f) == nil:
		return m.resting()
	case m.outOfTime(f):
		return Draining
	case f.AwaitsSignal, !m.hasCallers && m.finishesRequests(f):
	case !m.hasCallers, urgent && m.withdrawnAt.IsZero() && m.passed(f, m.entered, patience):
		return Draining
	}
	return Withdrawing
}

// finishesRequests reports whether a stop still waits for the requests that callers sent before they heard of the withdrawal.
func (m *Machine) finishesRequests(f Facts) bool {
	return f.InFlight && !f.Barred && !f.lostAddressOf(m.Sidecars.Active) && !m.passed(f, m.requestsSince(), m.Config(f.Offer).LongestDrain())
}

func (m *Machine) requestsSince() time.Time {
	if m.callersLeft.After(m.entered) {
		return m.callersLeft
	}
	return m.entered
}

func (m *Machine) afterDraining(f Facts) Phase {
	if next := m.change(f); next != nil && (f.Exit == "" || m.trial.failure != "") {
		m.noteOutcome()
		m.Sidecars = *next
	}
	m.restart(f)
	if f.Exit != "" {
		return Deregistering
	}
	return m.resting()
}

func (m *Machine) resting() Phase {
	if m.Sidecars.Active == nil {
		return Waiting
	}
	return Running
}

func (m *Machine) restart(f Facts) {
	m.Run++
	m.started, m.trial, m.stuck, m.Kill = f.Now, trial{}, stuck{}, 0
	m.Start, m.adopted, m.unknown, m.hasCallers = false, false, false, false
	m.NewProbe, m.permit = nil, nil
	m.Sidecars, m.strays, m.restarted, m.swap, m.SwapProblem = alone(m.Sidecars), nil, f.Restart, swap{}, ""
}

func (m *Machine) followCallers(f Facts) {
	if !f.Withdrawn && !f.Barred {
		m.withdrawnAt = time.Time{}
		return
	}
	if m.withdrawnAt.IsZero() {
		m.withdrawnAt = f.Now
	}
	// No caller reaches an address that is gone, however late it hears.
	if m.hasCallers && (f.lostAddressOf(m.Sidecars.Active) || m.passed(f, m.withdrawnAt, m.Config(f.Offer).GetPropagationDelay().AsDuration())) {
		m.hasCallers, m.callersLeft = false, f.Now
	}
}

// Config returns the boot config in use, or on a host that has none yet the one on offer.
func (m *Machine) Config(offer *onboardingv1.BootConfig) *onboardingv1.BootConfig {
	if active := m.Sidecars.Active; active != nil {
		return active.Config.BootConfig
	}
	return offer
}

// passed reports whether a time has run out, and otherwise asks to be woken when it does.
func (m *Machine) passed(f Facts, since time.Time, limit time.Duration) bool {
	deadline := since.Add(limit)
	if f.Now.Before(deadline) && (m.Wake.IsZero() || deadline.Before(m.Wake)) {
		m.Wake = deadline
	}
	return !f.Now.Before(deadline)
}
