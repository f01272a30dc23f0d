package rollout

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube"
)

// groupOf returns a group on its way from 1.30.0 to 1.30.1, with a host for each letter.
func groupOf(t *testing.T, letters, budget string) Group {
	t.Helper()
	template, err := boot.NewTemplate(new(networkingv1.WorkloadGroup), boot.Mesh{Revision: "default"}, boot.Settings{DefaultMode: onboardingv1.Mode_MODE_TRANSPARENT})
	if err != nil {
		t.Fatal(err)
	}
	g := Group{
		Template: template, Plan: Plan{Version: "1.30.1", canary: 1, maxUnavailable: intstr.Parse(budget)},
		Status: onboarding.GroupRollout{ProvenVersion: "1.30.0"},
	}
	next := template.Generation(g.Plan.Release())
	waiting, updated := registration.SidecarStatus{Running: "old", Staged: next}, registration.SidecarStatus{Running: next}
	kinds := map[rune]struct {
		reason  string
		sidecar registration.SidecarStatus
	}{
		's': {"Serving", waiting}, 'i': {"ProbeFailed", waiting}, 'c': {"Cordoned", waiting}, 'o': {"disconnected", waiting}, 'q': {"Serving", updated},
		'D': {"Serving", updated}, 'd': {"ProbeFailed", updated}, 'C': {"Cordoned", updated}, 'L': {"HostLost", updated},
		't': {"Serving", registration.SidecarStatus{Running: next, OnTrial: true}},
		'r': {"Serving", registration.SidecarStatus{Running: "old", Rejected: next}},
		'v': {"Serving", registration.SidecarStatus{Running: "old", Staged: next, Overlaps: true}},
		'p': {"Serving", registration.SidecarStatus{Running: "old", Problem: "wrong digest"}},
		'w': {"Serving", registration.SidecarStatus{Running: next, OwnChange: "labels"}},
		'u': {"ProbeFailed", registration.SidecarStatus{Running: "old", Staged: next, Postponed: next}},
	}
	for i, letter := range letters {
		kind, record := kinds[letter], &registration.WorkloadAutoRegistration{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(i)}}
		health := registration.Condition{Type: registration.ConditionHealthy, Status: metav1.ConditionFalse, Reason: kind.reason}
		if kind.reason == "Serving" || kind.reason == "disconnected" {
			health.Status = metav1.ConditionTrue
		}
		record.Status = registration.Status{Conditions: []registration.Condition{health}, Sidecar: kind.sidecar, CordonQueued: letter == 'q'}
		if kind.reason != "disconnected" && kind.reason != "HostLost" {
			record.Status.ActiveAgentConnection = new(registration.AgentConnection)
		}
		g.Hosts = append(g.Hosts, record)
	}
	return g
}

func turnsOf(out Outcome) (hosts string) {
	for _, turn := range out.State.Turns {
		hosts += turn.Host
	}
	return hosts
}

func TestWhoGetsATurn(t *testing.T) {
	const progressing, complete = onboarding.RolloutProgressing, onboarding.RolloutComplete
	for _, test := range []struct {
		why, hosts, budget, turns string
		phase                     onboarding.RolloutPhase
	}{
		{"the canary goes alone", "sss", "3", "0", progressing},
		{"a canary on trial holds the rest", "tss", "3", "", progressing},
		{"an unhealthy host proves nothing", "dss", "3", "", progressing},
		{"then a wave", "Dtsss", "3", "23", progressing},
		{"an updated host that fails counts against the budget", "Ddss", "1", "", progressing},
		{"a share rounds down, but not to nothing", "Dsss", "10%", "1", progressing},
		{"a cordoned host counts against the budget, and may change", "sc", "1", "1", progressing},
		{"and it does not hold up a canary that can serve", "Css", "2", "1", progressing},
		{"a silent host counts, and cannot change", "Dos", "1", "", progressing},
		{"of a broken group one host goes first", "iii", "3", "0", progressing},
		{"a proven change repairs all at once", "Diii", "1", "123", progressing},
		{"a host that serves is the better canary", "is", "2", "1", progressing},
		{"a host that undid it in doubt waits for proof", "us", "1", "", progressing},
		{"hosts' own changes share the budget", "wws", "2", "01", progressing},
		{"so does a bulk cordon", "qqq", "2", "01", complete},
		{"a host that overlaps needs no spare one", "DCvv", "1", "2", progressing},
		{"but it waits for a host that the change may have broken", "Ddvv", "1", "", progressing},
		{"and for one on trial", "Dtvv", "1", "", progressing},
		{"a lone host changes", "s", "1", "0", progressing},
		{"one undo halts all", "Drs", "3", "", onboarding.RolloutHalted},
		{"so does the loss of the only host that had served on it", "Lss", "3", "", onboarding.RolloutHalted},
		{"nobody can stage", "pp", "1", "", onboarding.RolloutBlocked},
		{"a host that does not serve is not done", "Dd", "1", "", progressing},
		{"a cordoned one is", "DC", "1", "", complete},
	} {
		if out := Step(groupOf(t, test.hosts, test.budget)); turnsOf(out) != test.turns || out.Status.Phase != test.phase {
			t.Errorf("%s: got turns %q and %s", test.why, turnsOf(out), out.Status.Phase)
		}
	}
}

func TestOnlyHostsThatServedProveAVersion(t *testing.T) {
	for hosts, want := range map[string]string{"": "1.30.0", "dd": "1.30.0", "C": "1.30.0", "Ds": "1.30.0", "DD": "1.30.1"} {
		if got := Step(groupOf(t, hosts, "1")).Status.ProvenVersion; got != want {
			t.Errorf("hosts %q prove %s, want %s", hosts, got, want)
		}
	}
}

func TestHaltLastsUntilAnOperatorLiftsIt(t *testing.T) {
	vanished := groupOf(t, "sss", "1")
	vanished.State, vanished.Hosts = Step(vanished).State, vanished.Hosts[1:]
	for cause, halted := range map[string]Group{"undid the change": groupOf(t, "rss", "1"), "went away": vanished} {
		g := groupOf(t, "ss", "1")
		g.State = Step(halted).State
		if out := Step(g); out.Status.Phase != onboarding.RolloutHalted || turnsOf(out) != "" || !strings.Contains(out.Status.Message, cause) {
			t.Errorf("with its canary gone: %+v", out.Status)
		}
		edited := g
		edited.Template, _ = boot.NewTemplate(new(networkingv1.WorkloadGroup), boot.Mesh{Revision: "other"}, boot.Settings{DefaultMode: onboardingv1.Mode_MODE_TRANSPARENT})
		if out := Step(edited); out.Status.Phase != onboarding.RolloutHalted {
			t.Errorf("an edit of the group lifted the halt of a version: %+v", out.Status)
		}
		g.Plan.attempt++
		if Step(g).State.Halt.Message != "" {
			t.Error("a new attempt did not lift the halt")
		}
	}
}

func TestOperatorIsToldWhatAChangeWaitsForAndCosts(t *testing.T) {
	for hosts, want := range map[string]string{"DDo": "waiting for 2 (disconnected)", "Cs": "SidecarChangeWaiting", "Cw": "SidecarChangeWaiting", "s": "OnlyHostDisrupted", "CC": "NoHostServing"} {
		out := Step(groupOf(t, hosts, "1"))
		if !strings.Contains(out.Status.Message, want) && !slices.ContainsFunc(out.Events, func(e kube.Event) bool { return e.Reason == want }) {
			t.Errorf("hosts %q: got %q and %v, want %q", hosts, out.Status.Message, out.Events, want)
		}
	}
}

func TestSkew(t *testing.T) {
	for sidecar, want := range map[string]string{"1.30.9": "", "1.29.0": "", "1.30-dev": "", "latest": "", "1.31.0": "ahead", "2.0.0": "ahead", "1.28.5": "behind"} {
		if got := Skew(sidecar, "1.30.2"); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: got %q", sidecar, got)
		}
	}
	for _, allowed := range []bool{false, true} {
		rollout := &onboarding.SidecarRollout{Spec: onboarding.SidecarRolloutSpec{Version: "1.31.0", AllowVersionSkew: allowed}}
		if plan := NewPlan(rollout, new(networkingv1.WorkloadGroup), boot.Image{Version: "1.30.2"}); (plan.Problem == "") != allowed {
			t.Errorf("with allowVersionSkew %t the problem is %q", allowed, plan.Problem)
		}
	}
}

func TestTurnThatIsNotUsedHoldsNothingUp(t *testing.T) {
	g := groupOf(t, "ss", "1")
	g.State = Step(g).State
	g.Hosts[0].Status.Sidecar.Staged = ""
	if turnsOf(Step(g)) != "1" {
		t.Errorf("a host that can no longer make the change keeps its turn: %+v", Step(g).State.Turns)
	}

	g = groupOf(t, "wD", "1")
	g.State = Step(g).State
	g.Hosts[0].Status.CordonQueued = true
	if Step(g).State.Turns[0].Kind != onboarding.TurnCordon {
		t.Errorf("a host puts its cordon off: %+v", Step(g).State.Turns)
	}
}

func TestCanaryGetsItsTurnBackAfterItsCordon(t *testing.T) {
	g := groupOf(t, "sss", "3")
	for _, want := range []onboarding.TurnKind{onboarding.TurnGeneration, onboarding.TurnCordon, onboarding.TurnGeneration} {
		g.Hosts[0].Status.CordonQueued = want == onboarding.TurnCordon
		g.State = Step(g).State
		if len(g.State.Turns) != 1 || g.State.TurnOf("0").Kind != want {
			t.Fatalf("the turns are %+v, want only host 0's of kind %s", g.State.Turns, want)
		}
	}
}
