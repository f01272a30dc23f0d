package rollout

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/types/known/durationpb"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/api/agentpackage"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube"
)

// AgentPlanFor returns the plan for a group's agents, which has no version if no rollout names the group.
func AgentPlanFor(ctx context.Context, reader client.Reader, group *networkingv1.WorkloadGroup) (Plan, error) {
	var all onboarding.AgentRolloutList
	if err := reader.List(ctx, &all, client.InNamespace(group.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return Plan{}, err
	}
	return newAgentPlan(governing(onboarding.Rollouts(all.Items), group.Name), group.Name), nil
}

func newAgentPlan(rollout onboarding.Rollout, group string) Plan {
	if rollout == nil {
		return Plan{}
	}
	plan := defaultPlan().pacedBy(rollout, group)
	plan.Version = agentpackage.Version(plan.Version)
	return plan
}

// AgentPermit returns the terms of an agent's update.
func (p Plan) AgentPermit() *onboardingv1.AgentPermit {
	return &onboardingv1.AgentPermit{ReadyTimeout: durationpb.New(p.readyTimeout), Soak: durationpb.New(p.soak)}
}

// stepAgents takes the step of a sidecar rollout for the group's agents, after that for its sidecars has given the turns in a state.
func stepAgents(group Group, state onboarding.GroupStateSpec) (onboarding.AgentChanges, onboarding.GroupRollout, []kube.Event) {
	plan, was := group.AgentPlan, state.Agents
	if plan.Version == "" {
		return onboarding.AgentChanges{}, group.AgentStatus, nil
	}
	own := onboarding.GroupStateSpec{Turns: was.Turns, Halt: was.Halt, Completed: was.Completed}
	s := &step{Group: Group{Now: group.Now, Plan: plan, State: own, Status: group.AgentStatus},
		generation: plan.Release(), next: own, status: group.AgentStatus}
	var skipped []string
	for _, record := range group.Hosts {
		h := newAgentHost(record, plan)
		h.busy = state.TurnOf(h.name).Kind != "" || record.Status.Sidecar.OnTrial
		// A host that has begun stays counted, so that its outcome is seen.
		if why := whySkipped(record); why != "" && h.version != plan.Version && !h.sidecar.OnTrial && was.TurnOf(h.name).Kind == "" {
			skipped = append(skipped, h.name+" ("+why+")")
		} else {
			s.hosts = append(s.hosts, h)
		}
	}
	s.review()
	s.noteVersion()
	phase, message := s.phase()
	s.giveTurns(phase == onboarding.RolloutProgressing)
	for _, h := range s.hosts {
		// A host that has yet to use its turn must not install what another has undone.
		if phase == onboarding.RolloutHalted && !h.sidecar.OnTrial {
			h.turn = onboarding.Turn{}
		}
	}
	if len(skipped) > 0 && phase == onboarding.RolloutComplete {
		slices.Sort(skipped)
		message = "skipped " + someOf(skipped)
		if len(s.hosts) == 0 {
			phase, message = onboarding.RolloutBlocked, "no host takes updates: "+someOf(skipped)
		}
	}
	switch phase {
	case onboarding.RolloutHalted:
		// AgentRolloutHalted means that a host rolled back an update of its agent or was lost during it, and the rollout goes no further.
		s.record(kube.Event{Reason: "AgentRolloutHalted", Message: message})
	case onboarding.RolloutBlocked:
		// AgentRolloutBlocked means that an update of the group's agents cannot start, as with a release that is missing or not signed.
		s.record(kube.Event{Reason: "AgentRolloutBlocked", Message: message})
	default:
	}
	s.setProgress(phase, message)
	s.status.Skipped = int32(len(skipped)) //nolint:gosec // No cluster holds so many.
	return onboarding.AgentChanges{Turns: s.listTurns(), Halt: s.next.Halt, Completed: s.next.Completed}, s.status, s.events
}

// newAgentHost shows a host's agent to a step as if it were a sidecar. It overlaps, since an update takes no traffic away.
func newAgentHost(record *registration.WorkloadAutoRegistration, plan Plan) *host {
	h, agent := newHost(record), record.Status.Agent
	h.version, h.cordonQueued, h.waiting = cmp.Or(agent.Version, agentpackage.Version(record.Spec.Registration.Agent.Version)), false, agent.Waiting
	h.sidecar = &registration.SidecarStatus{Running: h.version, OnTrial: agent.OnTrial, Staged: agent.Staged, Problem: agent.Problem, Overlaps: true}
	switch {
	case agent.Rejected == plan.Release() && (agent.OnTrial || h.version != plan.Version):
		// The rollout halts at once, though the undo may have to wait.
		h.sidecar.Rejected, h.sidecar.Problem = agent.Rejected, agent.Rejection
	case h.version == plan.Version || agent.OnTrial:
		h.sidecar.Running, h.untried = plan.Release(), !agent.OnTrial && !agent.PassedTrial
	}
	return h
}

// whySkipped is empty for a host that takes updates, or that has yet to say.
func whySkipped(record *registration.WorkloadAutoRegistration) string {
	switch record.Status.Agent.Updates {
	case registration.AgentUpdatesOff:
		return "its owner has set updates.enabled to false"
	case registration.AgentUpdatesNotOptedIn:
		return "it joined before there were updates, so its owner must set updates.enabled to true"
	case registration.AgentUpdatesNotPackaged:
		return "no deb or rpm installed its agent"
	case registration.AgentUpdatesOn:
	default:
		if len(record.Status.Conditions) > 0 {
			return fmt.Sprintf("agent %s has no updater, so upgrade it once by its package", record.Spec.Registration.Agent.Version)
		}
	}
	return ""
}
