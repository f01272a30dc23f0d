package hosts

import (
	"mesh.internal/onboarding/api/agentpackage"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/registration"
)

// AgentReleases finds a package of the agent, or gives nil.
type AgentReleases func(agentpackage.Name) *onboardingv1.AgentRelease

// agentStatus returns what a registration holds of a host's word on its agent, which is nil from an agent that has no updater.
func agentStatus(report *onboardingv1.AgentUpdate) registration.AgentStatus {
	installed, _ := agentpackage.Parse(report.GetPackage())
	status := registration.AgentStatus{
		Version: installed.Version, OnTrial: report.GetOnTrial(), PassedTrial: report.GetPassedTrial(), Staged: report.GetStaged(),
		Rejected: report.GetRejected(), Rejection: report.GetRejection(), Problem: report.GetProblem(), Waiting: report.GetWaiting(),
	}
	switch report.GetMode() {
	case onboardingv1.AgentUpdate_MODE_ON:
		status.Updates = registration.AgentUpdatesOn
	case onboardingv1.AgentUpdate_MODE_OFF:
		status.Updates = registration.AgentUpdatesOff
	case onboardingv1.AgentUpdate_MODE_NOT_OPTED_IN:
		status.Updates = registration.AgentUpdatesNotOptedIn
	case onboardingv1.AgentUpdate_MODE_NOT_PACKAGED:
		status.Updates = registration.AgentUpdatesNotPackaged
	}
	return status
}

// agentOffer returns the agent that a host should run, or nil if there is nothing to tell it.
func (d *decider) agentOffer() *onboardingv1.AgentOffer {
	report, plan := d.Link.State.GetAgentUpdate(), d.Settings.AgentPlan
	installed, err := agentpackage.Parse(report.GetPackage())
	if err != nil || report.GetMode() != onboardingv1.AgentUpdate_MODE_ON {
		return nil
	}
	offer := &onboardingv1.AgentOffer{Change: plan.Release(), Version: plan.Version}
	// A host gets its own package before any rollout, since an upgraded plane no longer has it.
	if !report.GetHoldsPackage() {
		offer.Installed = d.Settings.AgentReleases(installed)
	}
	if plan.Version == "" && len(offer.GetInstalled().GetSignature()) == 0 {
		return nil
	}
	if target, err := installed.At(plan.Version); err == nil && target != installed {
		offer.Target = d.Settings.AgentReleases(target)
		// As for a sidecar, a turn is not given on the word of a cache.
		if d.GroupState.Agents.TurnOf(d.Key.Name).Change == offer.GetChange() && d.sure(GroupState) {
			offer.Permit = plan.AgentPermit()
		}
	}
	return offer
}
