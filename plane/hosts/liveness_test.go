package hosts

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

func usual() Timing {
	return Timing{LostAfter: 30 * time.Second, RemoveAfter: 5 * time.Minute, Grace: 5 * time.Minute, BrakeLimit: time.Hour}
}

func TestTimersAreInOrder(t *testing.T) {
	for _, lostAfter := range []time.Duration{3 * time.Second, 30 * time.Second, time.Hour} {
		timing := Timing{LostAfter: lostAfter}
		for why, order := range map[string][]time.Duration{
			"a link outlasts two missed heartbeats":      {2 * timing.Heartbeat(), timing.LinkSilence() - 1},
			"a host is back before it is asked for":      {2 * timing.Heartbeat(), timing.AskAfter()},
			"asking and checking delay no withdrawal":    {timing.AskAfter() + timing.AskTimeout(), timing.CheckAfter(), timing.WithdrawAfter() - 2*timing.Sweep()},
			"a check lasts until the withdrawal":         {timing.WithdrawAfter() - timing.CheckAfter() + timing.Sweep(), timing.CheckLasts()},
			"a sidecar is asked twice before it is late": {2*timing.AskAgain() + timing.Sweep(), timing.CheckAfter()},
			"a withdrawal is within --lost-after":        {timing.WithdrawAfter() + timing.Sweep(), lostAfter},
		} {
			if !slices.IsSorted(order) {
				t.Errorf("at %s, %s: %v", lostAfter, why, order)
			}
		}
	}
}

// fate runs the sweeps of two hours over groups with a letter for each host, and returns when the first
// host is withdrawn or dismissed. Everything begins at 0, and only hosts in capitals can be asked.
func fate(groups ...string) (after time.Duration) {
	start := time.Unix(1e9, 0)
	timing, letters := usual(), map[types.UID]rune{}
	fleet := Fleet{Reachable: start.Add(-time.Hour), MaxSilence: func(m Member) time.Duration {
		if letter := letters[m.Registration.UID]; letter < 'a' {
			return 10 * time.Minute
		}
		return 0
	}}
	for g, group := range groups {
		for i, letter := range group {
			record := &registration.WorkloadAutoRegistration{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(g, i), UID: types.UID(fmt.Sprint(g, i))}}
			setHealth(record, &onboardingv1.Health{Healthy: true, Reason: onboardingv1.HealthServing}, start)
			m := Member{Registration: record, Enrollment: new(onboarding.Enrollment), Group: types.NamespacedName{Name: fmt.Sprint(g)}}
			switch letters[record.UID] = letter; letter {
			case 'c', 'C':
				m.Connected = true
			case 'l':
				m.Connected, m.HolderLate = true, true
			case 'n':
				m.Connected, record.CreationTimestamp.Time = true, start.Add(time.Second)
			case 'p':
				m.Connected, m.Enrollment.Spec.UnadmittedSince = true, &metav1.Time{Time: start}
			case 'o':
				record.Status.ActiveAgentConnection, m.HolderNeverSeen, fleet.Reachable = new(registration.AgentConnection), true, start
			default:
				if letter == 'e' || letter == 't' {
					m.Enrollment.Spec.Identity.AWS = &registration.AWSIdentity{ECS: new(registration.ECSTask)}
				}
				record.Status.BrakeReleased = letter == 'r'
				disconnect(record, "ConnectionSilent", "", start, start)
			}
			fleet.Members = append(fleet.Members, m)
		}
	}
	liveness := NewLiveness(timing, start)
	for ; after < 2*time.Hour; after += timing.Sweep() {
		fleet.Now = start.Add(after)
		findings := liveness.Sweep(fleet)
		for _, m := range findings.Ask {
			if letter := letters[m.Registration.UID]; letter != 'B' || after < timing.LostAfter {
				liveness.NoteAnswer(m.Registration.UID, strings.ContainsRune("ABC", letter), fleet.Now.Add(time.Second))
			}
		}
		for _, m := range findings.LookUp {
			if letters[m.Registration.UID] == 'e' {
				m.Enrollment.Spec.LookUpFailure = &onboarding.LookUpFailure{Ended: true}
			}
		}
		for i, m := range fleet.Members {
			switch verdict := findings.Verdicts[m.key()]; {
			case i == 0 && (verdict.Action == Withdraw || verdict.Dismiss):
				return after
			case verdict.Action == Disconnect:
				disconnect(m.Registration, reasonReplicaLost, "", verdict.SilentSince, fleet.Now)
			case verdict.Action == Check:
				m.Registration.Status.Silence.CheckedAt = &metav1.MicroTime{Time: fleet.Now}
			}
		}
	}
	return after
}

func TestWhenASilentHostIsWithdrawn(t *testing.T) {
	// s and S are silent, and so is A, whose sidecar answers, and B, which the plane then gets too busy to ask. c and C are connected, and n has joined since. r is released, p is out of policy,
	// o has a link to a replica that died before this one started, and l to one that is late with its Lease. t is a silent task, and e one that ECS has stopped.
	const soon, held = 25 * time.Second, time.Hour
	for _, test := range []struct {
		why    string
		groups []string
		want   time.Duration
	}{
		{"one host", []string{"s"}, soon},
		{"one whose sidecar does not answer", []string{"S"}, soon},
		{"one whose sidecar answers, up to the group's limit", []string{"A"}, 10 * time.Minute},
		{"a question that was never put is not one that failed", []string{"B"}, 10 * time.Minute},
		{"one that stopped while the plane was down", []string{"o"}, soon},
		{"two are too few for the brake", []string{"ss"}, soon},
		{"three are enough", []string{"sss"}, held},
		{"links of a replica that may be dead show nothing", []string{"sll"}, held},
		{"half is not most", []string{"sssccc"}, soon},
		{"small groups that fall silent together", []string{"s", "ss"}, held},
		{"a small group in a fleet that is well", []string{"ss", "s", "ccc"}, soon},
		{"a group that is mostly connected, in a silent fleet", []string{"scc", "sssss"}, soon},
		{"older links show nothing", []string{"sssssscccc"}, held},
		{"sidecars that answer show a route", []string{"SSSSSSCCCC"}, soon},
		{"so does a silent host's", []string{"SSA"}, soon},
		{"with no answer at all, the route may be the fault", []string{"SSS"}, held},
		{"new hosts show that the way to the plane works", []string{"ssssssssssnnnnnnnn"}, soon},
		{"one new host does not", []string{"ssssssssssn"}, held},
		{"new hosts elsewhere release the fleet's brake", []string{"ss", "ss", "ss", "nnn"}, soon},
		{"ECS says that the tasks have ended", []string{"eee"}, soon},
		{"tasks that still run are held", []string{"tte"}, held},
		{"an operator releases it", []string{"rrr"}, soon},
		{"one host out of policy", []string{"pcc"}, 5 * time.Minute},
		{"a fleet out of policy", []string{"p", "pp"}, held},
	} {
		if got := fate(test.groups...); got < test.want || got > test.want+2*usual().Sweep() {
			t.Errorf("%s: withdrawn after %s, want %s", test.why, got, test.want)
		}
	}
}

func TestHostsOfADeadReplicaAreNotGivenUpWhileOthersReturn(t *testing.T) {
	start, timing := time.Unix(1e9, 0), usual()
	fleet := Fleet{Reachable: start, MaxSilence: func(Member) time.Duration { return 0 }}
	for i := range 60 {
		record := &registration.WorkloadAutoRegistration{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(i), UID: types.UID(fmt.Sprint(i))}}
		record.Status.ActiveAgentConnection = new(registration.AgentConnection)
		fleet.Members = append(fleet.Members, Member{Registration: record, HolderNeverSeen: true})
	}
	liveness, after := NewLiveness(timing, start), time.Duration(0)
	// One returns every 10 s.
	for ; ; after += timing.Sweep() {
		fleet.Now, fleet.Members[after/(10*time.Second)].Connected = start.Add(after), true
		if len(liveness.Sweep(fleet).Verdicts) > 0 {
			break
		}
	}
	if limit := timing.ReconnectLimit(); after < limit || after > limit+timing.AskAfter() {
		t.Errorf("the first was given up after %s", after)
	}
}

func TestNewLeaderKnowsThatHostsWereStillReturning(t *testing.T) {
	start, timing := time.Unix(1e9, 0), usual()
	elected := start.Add(timing.LostAfter)
	fleet := Fleet{Reachable: start, MaxSilence: func(Member) time.Duration { return 0 }}
	for i := range 10 {
		record := &registration.WorkloadAutoRegistration{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(i), UID: types.UID(fmt.Sprint(i))}}
		record.Status.ActiveAgentConnection = &registration.AgentConnection{Since: &metav1.MicroTime{Time: elected.Add(-time.Second)}}
		fleet.Members = append(fleet.Members, Member{Registration: record, HolderNeverSeen: true, Connected: i > 3})
	}
	liveness := NewLiveness(timing, elected)
	for fleet.Now = elected; fleet.Now.Sub(elected) < timing.AskAfter()-timing.Sweep(); fleet.Now = fleet.Now.Add(timing.Sweep()) {
		if verdicts := liveness.Sweep(fleet).Verdicts; len(verdicts) > 0 {
			t.Fatalf("%s after a host returned, others are given up: %v", fleet.Now.Sub(elected), verdicts)
		}
	}
}
