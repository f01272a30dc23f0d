package hosts

import (
	"testing"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/registration"
)

func TestHowTheEndOfALinkIsRecorded(t *testing.T) {
	longest := usual().CheckAfter()
	for name, c := range map[string]struct {
		silent             bool
		heard, wantSilence time.Duration
		want               string
	}{
		"closed by the host":           {false, time.Second, time.Second, "ConnectionClosed"},
		"silent":                       {true, longest, longest, "ConnectionSilent"},
		"silent while the plane stood": {true, longest + time.Second, 0, "ConnectionSilent"},
	} {
		b := serving(t)
		// A pass takes a second.
		b.Link.Ending = &Ending{Silent: c.silent, LastHeard: b.Now.Add(time.Second - c.heard)}
		b.pass()
		status := b.status()
		if status.ActiveAgentConnection != nil || status.LastSeen == nil || b.Now.Sub(status.LastSeen.Time) != c.wantSilence ||
			status.Condition(registration.ConditionAgentConnected).Reason != c.want || !b.getsTraffic() {
			t.Errorf("%s: at %s the registration says %+v", name, b.Now, status)
		}
	}
}

func TestEndOfALinkLeavesItsSuccessorAlone(t *testing.T) {
	b := serving(t)
	b.Link.Ending, b.status().ActiveAgentConnection.ConnectedTo = &Ending{Silent: true}, "another"
	if len(b.pass()) > 0 {
		t.Errorf("the writes were %v", b.writes)
	}
}

func TestOnlyAHostThatIsHeardGetsItsTrafficBack(t *testing.T) {
	for _, heard := range []bool{false, true} {
		b := serving(t)
		b.Entry = withHealth(b.Entry, &onboardingv1.Health{Reason: onboardingv1.HealthProbeFailed}, b.Now)
		if !heard {
			b.Link = nil
		}
		b.pass()
		if b.getsTraffic() != heard {
			t.Errorf("with heard %t the writes were %v", heard, b.writes)
		}
	}
}
