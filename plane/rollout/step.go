package rollout

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube"
)

// Group is all that a step reads. It changes none of it.
type Group struct {
	Now time.Time
	UID string
	// Template is nil while the group's settings are not valid, and Invalid then says why.
	Template *boot.Template
	Invalid  string
	Plan     Plan
	Hosts    []*registration.WorkloadAutoRegistration
	State    onboarding.GroupStateSpec
	// Status is the group's part of its rollout's status, if it has one.
	Status onboarding.GroupRollout
	// AgentPlan and AgentStatus are the same for the group's agents.
	AgentPlan   Plan
	AgentStatus onboarding.GroupRollout
}

// Outcome is what a step wants stored. Its turns count only once the state is.
type Outcome struct {
	State               onboarding.GroupStateSpec
	Status, AgentStatus onboarding.GroupRollout
	// Stuck says that a change needs an operator.
	Stuck  bool
	Events []kube.Event
}

// step is one kind of change to a group: that of its sidecars, or that of its agents.
type step struct {
	Group
	hosts []*host
	// generation names the change. It is empty while the group's settings are not valid.
	generation string
	// proofs counts the hosts that serve on the generation, and have passed their trial.
	proofs int

	next   onboarding.GroupStateSpec
	status onboarding.GroupRollout
	events []kube.Event
}

// Step decides which of a group's hosts may make a change now, and whether a change has failed.
func Step(group Group) Outcome {
	s := &step{Group: group, next: group.State, status: group.Status}
	for _, record := range group.Hosts {
		h := newHost(record)
		h.busy = group.State.Agents.TurnOf(h.name).Kind != "" || record.Status.Agent.OnTrial
		s.hosts = append(s.hosts, h)
	}
	if s.Template != nil {
		s.generation = s.Template.Generation(s.Plan.Release())
	}
	s.review()
	if s.Template != nil {
		s.noteVersion()
		s.noteSettings()
	}
	phase, message := s.phase()
	s.giveTurns(phase == onboarding.RolloutProgressing)
	s.next.Turns = s.listTurns()
	stuck := s.report(phase, message)

	agents, agentStatus, agentEvents := stepAgents(group, s.next)
	s.next.Agents = agents
	stuck = stuck || agents.Halt.Message != ""
	return Outcome{State: s.next, Status: s.status, AgentStatus: agentStatus, Stuck: stuck, Events: append(s.events, agentEvents...)}
}

// review takes in what the hosts have done since the last step.
func (s *step) review() {
	slices.SortFunc(s.hosts, func(a, b *host) int { return cmp.Compare(a.name, b.name) })
	if s.generation != "" {
		s.proofs = s.count(func(h *host) bool { return s.proves(h) && !h.untried })
		s.status.Version, s.status.ProvenVersion = s.Plan.Version, cmp.Or(s.status.ProvenVersion, s.commonVersion())
	}
	if !s.holds(s.next.Halt) {
		s.next.Halt = onboarding.Halt{}
	}
	s.endTurns()
	if s.generation != "" {
		s.findHalt()
	}
}

func (s *step) count(matches func(*host) bool) (n int) {
	for _, h := range s.hosts {
		if matches(h) {
			n++
		}
	}
	return n
}

func (s *step) proves(h *host) bool { return h.serving() && h.updated(s.generation) }

func (s *step) updated() int { return s.count(func(h *host) bool { return h.updated(s.generation) }) }

// record gives the group an event, which repeats no event about another generation.
func (s *step) record(event kube.Event) {
	event.Action = "Change" + s.generation
	s.events = append(s.events, event)
}

// commonVersion returns the version that most hosts serve on.
func (s *step) commonVersion() (common string) {
	count := map[string]int{}
	for _, h := range s.hosts {
		if h.serving() && h.sidecar.Running != "" && !h.sidecar.OnTrial {
			count[h.version]++
		}
	}
	for _, version := range slices.Sorted(maps.Keys(count)) {
		if count[version] > count[common] {
			common = version
		}
	}
	return common
}

// noteVersion keeps track of the version that every host has served on, and of the one for an undo.
func (s *step) noteVersion() {
	all := len(s.hosts)
	served := s.count(s.proves) > 0 && s.count(func(h *host) bool { return h.serving() || h.cordoned() }) == all
	// An earlier release of the plane kept no state.
	wasComplete := s.State.Completed == "" && s.Status.Phase == onboarding.RolloutComplete && s.Status.ProvenVersion == s.Plan.Version
	if all > 0 && s.updated() == all && (served || wasComplete) && s.next.Halt.Message == "" {
		s.next.Completed = s.generation
	}
	if target := s.Plan.Version; target != "" && s.status.ProvenVersion != target {
		s.status.PreviousVersion = s.status.ProvenVersion
		if s.next.Completed == s.generation {
			s.status.ProvenVersion = target
		}
	}
}

// noteSettings keeps track of the settings that new hosts get.
func (s *step) noteSettings() {
	all := len(s.hosts)
	// An agent that names no probe takes each new one untried.
	probe := s.Template.ProbeDigest()
	if s.count(func(h *host) bool { return h.sidecar.Probe != "" }) == 0 {
		probe = ""
	}
	switch {
	case s.next.Halt.Message != "":
	case s.count(func(h *host) bool { return s.proves(h) && h.sidecar.Probe == probe }) >= max(1, min(s.Plan.canary, all)):
		s.next.Proven = onboarding.ProvenSettings{GroupUID: s.UID, Inputs: s.Template.Inputs()}
	case all == 0:
		s.next.Proven = onboarding.ProvenSettings{}
	}
}

func (s *step) phase() (onboarding.RolloutPhase, string) {
	allUpdated := s.updated() == len(s.hosts)
	switch {
	case s.generation == "":
		return onboarding.RolloutBlocked, s.Invalid
	case s.next.Halt.Message != "":
		return onboarding.RolloutHalted, s.next.Halt.Message + "; " + s.Plan.howToRetry()
	case s.Plan.Problem != "":
		return onboarding.RolloutBlocked, s.Plan.Problem
	case len(s.hosts) == 0:
		return onboarding.RolloutComplete, "the group has no hosts, so nothing was tried"
	case allUpdated && s.next.Completed == s.generation:
		return onboarding.RolloutComplete, ""
	case s.Plan.paused:
		return onboarding.RolloutPaused, ""
	}
	underWay := s.count(func(h *host) bool { return h.hasTurnFor(s.generation) || h.sidecar.OnTrial }) + len(s.candidates())
	for _, h := range s.hosts {
		if underWay == 0 && h.connected && !h.updated(s.generation) && h.sidecar.Problem != "" && h.sidecar.Rejected == "" {
			return onboarding.RolloutBlocked, h.name + ": " + h.sidecar.Problem
		}
	}
	return onboarding.RolloutProgressing, ""
}

// report fills in the status and the events, and says whether an operator is needed.
func (s *step) report(phase onboarding.RolloutPhase, message string) (stuck bool) {
	s.next.Stopped = ""
	switch phase {
	case onboarding.RolloutHalted:
		// SidecarChangeHalted means that a change of the group's sidecars failed on a host, and goes no further.
		s.record(kube.Event{Reason: "SidecarChangeHalted", Message: message})
		stuck, s.next.Stopped = true, "it is halted: "+message
	case onboarding.RolloutBlocked:
		// SidecarChangeBlocked means that a change of the group's sidecars cannot start, as with an unknown version.
		s.record(kube.Event{Reason: "SidecarChangeBlocked", Message: message})
		stuck, s.next.Stopped = true, "it is blocked: "+message
	case onboarding.RolloutPaused:
		s.next.Stopped = "the group's rollout is paused"
	case onboarding.RolloutProgressing, onboarding.RolloutComplete:
	}
	s.setProgress(phase, message)

	wanted := phase == onboarding.RolloutProgressing && len(s.candidates()) > 0 || s.count(func(h *host) bool { return h.connected && h.sidecar.OwnChange != "" }) > 0
	if wanted && s.count((*host).changing) == 0 {
		// SidecarChangeWaiting means that a change waits because hosts that do not serve use up the disruption budget.
		s.record(kube.Event{Reason: "SidecarChangeWaiting",
			Message: "a change waits for hosts that do not serve, which count against the disruption budget: " + s.waitingFor()})
	}
	if i := slices.IndexFunc(s.hosts, func(h *host) bool { return h.serving() && h.sidecar.ProbeProblem != "" }); i >= 0 {
		// ProbeChangeFailing means that the group's new probe fails on a host, which keeps the old one.
		s.record(kube.Event{Reason: "ProbeChangeFailing",
			Message: fmt.Sprintf("the group's new probe fails on %s, which keeps its old one: %s", s.hosts[i].name, s.hosts[i].sidecar.ProbeProblem)})
		stuck = true
	}
	if s.count((*host).cordoned) > 0 && s.count(func(h *host) bool { return h.healthy }) == 0 {
		// NoHostServing means that no host of the group gets traffic, and some are cordoned.
		s.record(kube.Event{Reason: "NoHostServing", Message: "no host of the group gets traffic, and some are cordoned; see `onboarding-plane hosts`"})
	}
	return stuck
}

func (s *step) setProgress(phase onboarding.RolloutPhase, message string) {
	if phase == onboarding.RolloutProgressing {
		message = fmt.Sprintf("%d switching; waiting for %s", s.count(func(h *host) bool { return h.hasTurnFor(s.generation) }), s.waitingFor())
	}
	s.status.RolloutProgress = onboarding.RolloutProgress{Phase: phase, Message: message}
	s.status.Hosts, s.status.Updated = int32(len(s.hosts)), int32(s.updated()) //nolint:gosec // No cluster holds so many.
	for _, h := range s.hosts {
		s.status.Draining += h.sidecar.Draining
		s.status.DrainingConnections += int64(h.sidecar.DrainingConnections)
	}
}

// waitingFor names the hosts that hold a change up: those that use the budget, or else those that lack the change.
func (s *step) waitingFor() string {
	awaited := slices.DeleteFunc(slices.Clone(s.hosts), func(h *host) bool { return !h.unavailable() })
	if len(awaited) == 0 {
		awaited = slices.DeleteFunc(slices.Clone(s.hosts), s.proves)
	}
	var names []string
	for _, h := range awaited {
		names = append(names, h.describe())
	}
	return someOf(names)
}

// someOf lists the first few hosts, and counts the rest.
func someOf(names []string) string {
	const shown = 3
	if len(names) > shown {
		names = append(names[:shown:shown], fmt.Sprint(len(names)-shown, " more"))
	}
	return strings.Join(names, ", ")
}

func isProbeChange(turn onboarding.Turn) bool {
	return turn.Kind == onboarding.TurnOwnChange && strings.HasPrefix(turn.Change, onboardingv1.ProbeChangePrefix)
}
