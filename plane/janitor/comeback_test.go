package janitor

import (
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/registry"
)

func TestHostsOfADeadReplicaAreNotGivenUpWhileOthersReturn(t *testing.T) {
	start := time.Unix(1e9, 0)
	hosts := make([]host, 6)
	for i := range hosts {
		hosts[i].record = new(registration.WorkloadAutoRegistration)
		hosts[i].record.UID = types.UID(fmt.Sprint(i))
		registry.Disconnect(hosts[i].record, reasonReplicaLost, "", start, start)
	}
	straggler, ordinary, lost, first, second, flapping := &hosts[0], &hosts[1], &hosts[2], &hosts[3], &hosts[4], &hosts[5]
	registry.Disconnect(ordinary.record, "ConnectionSilent", "", start, start)
	second.record.Status.ActiveAgentConnection, second.orphaned = &registration.AgentConnection{}, true

	var c comeback
	for minute, step := range []struct {
		what   string
		change func()
		// silent is the minute from which the straggler's silence counts.
		silent float64
	}{
		{"none is back", func() {}, 0},
		{"one is linked here", func() { first.linked = true }, 1},
		{"it drops out", func() { first.linked = false; registry.Disconnect(first.record, "ConnectionClosed", "", start, start) }, 1},
		{"it comes again", func() { first.linked = true }, 1},
		{"one is given up", func() { registry.SetHealth(lost.record, &onboardingv1.Health{Reason: registry.ReasonLost}, start) }, 1},
		{"that one is back after all", func() { lost.linked = true }, 1},
		{"one is linked elsewhere", func() { second.orphaned = false }, 6},
		{"one is linked, and not yet recorded", func() { flapping.linked = true }, 7},
		{"it drops out", func() { flapping.linked = false }, 7},
		{"it comes again, within the limit", func() { flapping.linked = true }, 9},
		{"it drops out again", func() { flapping.linked = false }, 9},
		{"it comes again, too late to count", func() { flapping.linked = true }, 9},
	} {
		step.change()
		c.note(map[types.NamespacedName][]host{{}: hosts}, Timers{LostAfter: time.Minute}, start.Add(time.Duration(minute)*time.Minute))
		if got := straggler.member(&c).silentSince.Sub(start).Minutes(); got != step.silent {
			t.Errorf("%s: the straggler's silence counts from minute %v, want %v", step.what, got, step.silent)
		}
		if got := ordinary.member(&c).silentSince; !got.Equal(start) {
			t.Errorf("%s: a host that fell silent by itself has been given more time", step.what)
		}
	}
}

func TestADeadLinkIsStruckAfterAWhileOrOnAnOrder(t *testing.T) {
	timers, now := Timers{LostAfter: 30 * time.Second}, time.Unix(1e9, 0)
	for name, tc := range map[string]struct {
		noticed, lastReturn time.Duration
		linked              bool
		spec                onboarding.EnrollmentSpec
		want                bool
	}{
		"just noticed":               {lastReturn: time.Hour},
		"with none returning":        {noticed: time.Second, lastReturn: 16 * time.Second, want: true},
		"while others return":        {noticed: time.Minute, lastReturn: 14 * time.Second},
		"back, and not yet recorded": {noticed: time.Minute, lastReturn: time.Hour, linked: true},
		"cordoned":                   {spec: onboarding.EnrollmentSpec{Cordoned: true}, want: true},
		"evicted":                    {spec: onboarding.EnrollmentSpec{Evicted: true}, want: true},
		"dismissed":                  {spec: onboarding.EnrollmentSpec{Dismissed: true}, want: true},
	} {
		h := host{record: new(registration.WorkloadAutoRegistration), enrollment: &onboarding.Enrollment{Spec: tc.spec}, orphaned: true, linked: tc.linked}
		c := comeback{stranded: map[types.UID]stranding{"": {noticed: now.Add(-tc.noticed)}}, last: now.Add(-tc.lastReturn)}
		if got := c.overdue(h, timers, now.Add(-time.Hour), now); got != tc.want {
			t.Errorf("%s: struck is %t", name, got)
		}
	}
}
