package lifecycle

import (
	"google.golang.org/protobuf/proto"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// Reports pairs what a host has told the plane with the plane's last answer.
type Reports struct {
	// Last is nil until the host has said anything, and Standing until the plane has.
	Last     *onboardingv1.HostState
	Standing *onboardingv1.Standing
	// The permits are those of the standing, for as long as its link lasts.
	Permit      *onboardingv1.Permit
	AgentPermit *onboardingv1.AgentPermit

	// lastNotUnhealthySeq is the sequence of the last state under which the host may have had traffic.
	lastNotUnhealthySeq uint64
}

// Next gives a state its sequence, and reports whether it is new and so must be sent.
func (r *Reports) Next(state *onboardingv1.HostState) bool {
	state.Sequence = r.Last.GetSequence()
	if proto.Equal(state, r.Last) {
		return false
	}
	state.Sequence++
	if state.GetHealth() == nil || state.GetHealth().GetHealthy() {
		r.lastNotUnhealthySeq = state.GetSequence()
	}
	r.Last = state
	return true
}

// Hear takes the plane's answer.
func (r *Reports) Hear(standing *onboardingv1.Standing) {
	r.Standing, r.Permit, r.AgentPermit = standing, standing.GetPermit(), standing.GetAgent().GetPermit()
}

// LinkEnded drops the permits, since the turn may be another host's by the time that the link is back.
func (r *Reports) LinkEnded() { r.Permit, r.AgentPermit = nil, nil }

// Withdrawn reports whether the plane has confirmed that the host, which says it is unhealthy, gets no traffic.
func (r *Reports) Withdrawn() bool {
	return r.Standing.GetSequence() > r.lastNotUnhealthySeq && !r.Standing.GetHealth().GetHealthy()
}

// Deregistered reports whether the plane has confirmed that the host, which is leaving, has no records.
func (r *Reports) Deregistered() bool {
	return r.Last.GetLeaving() && r.Standing.GetSequence() == r.Last.GetSequence() && !r.Standing.GetRegistered()
}

// SidecarState returns what the plane must know of the sidecar in use, and of a change to it.
func (m *Machine) SidecarState(f Facts) *onboardingv1.SidecarState {
	active, trial := m.Sidecars.Active, m.Sidecars.Trial
	state := &onboardingv1.SidecarState{
		Generation: active.Sidecar().GetGeneration(), Revision: active.Sidecar().GetRevision(), ServiceAccount: active.Sidecar().GetServiceAccount(),
		OnTrial: trial != nil && trial.OwnChange == "", Staged: m.Staged, Rejected: m.Sidecars.Rejected, Problem: m.Problem(f),
		OwnChange: m.OwnChange, Postponed: m.postponed, ProbeProblem: m.ProbeProblem(f),
		Injected: active == nil || active.Injection() != nil, Waiting: m.WaitingSettings(),
		Overlaps: m.swap.overlaps, WithdrawalReason: m.swap.withdrawal, Draining: uint32(len(m.Sidecars.Draining)), //nolint:gosec // At most three.
	}
	if active != nil {
		state.Version, state.Probe = active.Version, active.Config.GetProbe().Digest()
	}
	state.Restart = active.Sidecar().GetRestart()
	if asked := f.Offer.GetSidecar().GetRestart(); asked != state.GetRestart() && m.undidOwnChange(f) {
		state.FailedRestart, state.RestartProblem = asked, m.ownProblem
	}
	return state
}
