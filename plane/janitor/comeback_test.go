package janitor

import (
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/registry"
)

func TestHostsOfADeadReplicaAreNotGivenUpWhileOthersReturn(t *testing.T) {
	start := time.Unix(1e9, 0)
	hosts := make([]host, 5)
	for i := range hosts {
		hosts[i].record = new(registration.WorkloadAutoRegistration)
		hosts[i].record.UID = types.UID(fmt.Sprint(i))
		registry.Disconnect(hosts[i].record, reasonReplicaLost, "", start, start)
	}
	straggler, ordinary, lost, first, second := &hosts[0], &hosts[1], &hosts[2], &hosts[3], &hosts[4]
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
	} {
		step.change()
		c.note(map[types.NamespacedName][]host{{}: hosts}, start.Add(time.Duration(minute)*time.Minute))
		if got := straggler.member(&c).silentSince.Sub(start).Minutes(); got != step.silent {
			t.Errorf("%s: the straggler's silence counts from minute %v, want %v", step.what, got, step.silent)
		}
		if got := ordinary.member(&c).silentSince; !got.Equal(start) {
			t.Errorf("%s: a host that fell silent by itself has been given more time", step.what)
		}
	}
}
