package rollout

import (
	"strings"
	"testing"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

// agentsOf returns a group whose agents are on their way from 1.0.0 to 1.1.0. It has a letter for each host's sidecar, as in groupOf, and one for its agent.
func agentsOf(t *testing.T, sidecars, agents, budget string) Group {
	t.Helper()
	const on, change = registration.AgentUpdatesOn, "1.1.0#0"
	g := groupOf(t, sidecars, budget)
	g.AgentPlan = Plan{Version: "1.1.0", canary: 1, maxUnavailable: g.Plan.maxUnavailable}
	for i, letter := range agents {
		g.Hosts[i].Status.Agent = map[rune]registration.AgentStatus{
			's': {Updates: on, Version: "1.0.0", Staged: change},
			't': {Updates: on, Version: "1.1.0", OnTrial: true},
			'D': {Updates: on, Version: "1.1.0", PassedTrial: true},
			'N': {Updates: on, Version: "1.1.0"},
			'i': {Updates: on, Version: "1.0.0", OnTrial: true},
			'u': {Updates: on, Version: "1.1.0", OnTrial: true, Rejected: change, Rejection: "it crashed"},
			'r': {Updates: on, Version: "1.0.0", Rejected: change, Rejection: "it crashed"},
			'p': {Updates: on, Version: "1.0.0", Problem: "not signed", Rejected: "1.0.5#0", Rejection: "long ago"},
			'w': {Updates: on, Version: "1.0.0", Waiting: "a held lock"},
			'f': {Updates: registration.AgentUpdatesOff, Version: "1.0.0"},
			'F': {Updates: registration.AgentUpdatesOff, Version: "1.1.0"},
			'n': {Updates: registration.AgentUpdatesNotOptedIn, Version: "1.0.0"},
			'o': {},
		}[letter]
	}
	return g
}

func agentTurnsOf(out Outcome) (hosts string) {
	for _, turn := range out.State.Agents.Turns {
		hosts += turn.Host
	}
	return hosts
}

func TestWhoUpdatesItsAgent(t *testing.T) {
	const progressing, complete, blocked = onboarding.RolloutProgressing, onboarding.RolloutComplete, onboarding.RolloutBlocked
	for _, test := range []struct {
		why, sidecars, agents, budget, turns string
		phase                                onboarding.RolloutPhase
		message                              string
	}{
		{"the canary goes alone", "DDD", "sss", "3", "0", progressing, ""},
		{"and holds the rest during its soak", "DDD", "tss", "3", "", progressing, "0 (soaking)"},
		{"then a wave within the budget", "DDDDD", "Dtsss", "3", "23", progressing, ""},
		{"an updated host that fails counts against it", "DdD", "DDs", "1", "", progressing, ""},
		{"a cordoned one does not", "DCD", "DDs", "1", "2", progressing, ""},
		{"a change of sidecars shares the budget", "DsD", "DDs", "1", "", progressing, ""},
		{"and no host makes both at once", "DsD", "Dss", "3", "2", progressing, ""},
		{"a host that waits holds no other up", "DD", "ws", "1", "1", progressing, ""},
		{"and says what for", "DD", "wD", "1", "", progressing, "0 (a held lock)"},
		{"one undo halts all", "DDD", "Drs", "3", "", onboarding.RolloutHalted, "1 undid the change: it crashed"},
		{"also while it waits", "DDD", "Dus", "3", "", onboarding.RolloutHalted, "1 undid the change"},
		{"a host that installed the version is no canary", "DDDD", "Nsss", "3", "1", progressing, ""},
		{"nor does its loss halt anything", "LDD", "Nss", "3", "1", progressing, ""},
		{"one that is installing is the canary, with its turn or without", "DDD", "iss", "3", "", progressing, ""},
		{"a refusal blocks", "DD", "pp", "1", "", blocked, "0: not signed"},
		{"hosts with updates off are named", "DDDD", "DFfn", "1", "", complete, "skipped 2 (its owner has set updates.enabled to false), 3 (it joined before"},
		{"if all are, nothing is complete", "DD", "of", "1", "", blocked, "no host takes updates: 0 (agent  has no updater"},
	} {
		out := Step(agentsOf(t, test.sidecars, test.agents, test.budget))
		if got := out.AgentStatus; agentTurnsOf(out) != test.turns || got.Phase != test.phase || !strings.Contains(got.Message, test.message) {
			t.Errorf("%s: got turns %q and %+v", test.why, agentTurnsOf(out), got)
		}
	}
}

func TestAgentUpdateUsesTheBudgetOfSidecarChanges(t *testing.T) {
	for budget, want := range map[string]string{"1": "", "3": "2"} {
		if got := turnsOf(Step(agentsOf(t, "Dss", "DtD", budget))); got != want {
			t.Errorf("with a budget of %s the sidecars of %q have turns, want %q", budget, got, want)
		}
	}
}

func TestHaltOfAgentsLastsAndStopsNoSidecar(t *testing.T) {
	g := agentsOf(t, "DDD", "sss", "1")
	g.State = Step(g).State
	lost := agentsOf(t, "LDD", "sss", "1")
	lost.State = g.State
	g = agentsOf(t, "Ds", "ss", "2")
	g.State.Agents = Step(lost).State.Agents
	if out := Step(g); !strings.Contains(out.AgentStatus.Message, "0 was lost during its turn") || !out.Stuck || agentTurnsOf(out) != "" || turnsOf(out) != "1" {
		t.Errorf("with its canary gone: %+v", out)
	}
	g.AgentPlan.attempt++
	if halt := Step(g).State.Agents.Halt; halt.Message != "" {
		t.Errorf("a new attempt leaves %+v", halt)
	}
}

func TestHaltTakesBackTheTurnsThatAreNotInUse(t *testing.T) {
	g := agentsOf(t, "DDDD", "Drst", "3")
	g.State = Step(agentsOf(t, "DDDD", "Dsss", "3")).State
	if got := agentTurnsOf(Step(g)); got != "3" {
		t.Errorf("hosts %q have turns", got)
	}
}

func TestAgentRolloutRemembersTheVersionForAnUndo(t *testing.T) {
	before, after := agentsOf(t, "DD", "ss", "1"), agentsOf(t, "DD", "DD", "1")
	after.AgentStatus = Step(before).AgentStatus
	if got := Step(after).AgentStatus; got.PreviousVersion != "1.0.0" || got.ProvenVersion != "1.1.0" {
		t.Errorf("the status is %+v", got)
	}
}
