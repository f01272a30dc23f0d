package registry

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/replica"
)

func TestHerdWaitsForALullButNotForEver(t *testing.T) {
	for _, tc := range []struct {
		name               string
		perSecond, seconds int64
		// How many have been let go by the time the last arrives.
		least, most int64
	}{
		{"a trickle waits for nothing", herdTrickle, 30, 600, 600},
		{"a herd is held but for the trickle", 500, 10, herdBurst + 9*herdTrickle, herdBurst + 10*herdTrickle},
		{"an endless one is let go at the limit", 100, 70, 60 * 100, 65 * 100},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var (
					free atomic.Int64
					h    *herd
				)
				ask := func(session *Session) {
					if !h.holds(session) {
						free.Add(1)
					}
				}
				h = newHerd(ask)
				for range tc.perSecond * tc.seconds {
					ask(new(Session))
					time.Sleep(time.Second / time.Duration(tc.perSecond))
				}
				if got := free.Load(); got < tc.least || got > tc.most {
					t.Errorf("%d were let go as they came, want %d to %d", got, tc.least, tc.most)
				}
				time.Sleep(herdLull)
				synctest.Wait()
				if got := free.Load(); got != tc.perSecond*tc.seconds {
					t.Errorf("after a lull %d of %d were let go", got, tc.perSecond*tc.seconds)
				}
			})
		})
	}
}

func TestNoNewsButALinkFromADeadReplicaCanWait(t *testing.T) {
	r := New(Options{Replica: replica.New(nil, "", "self", time.Minute, nil)})
	linked := func(ago time.Duration, address string) registration.Status {
		return registration.Status{Address: address, ActiveAgentConnection: &registration.AgentConnection{
			ConnectedTo: "self", Since: &metav1.MicroTime{Time: time.Now().Add(-ago)},
		}}
	}
	for name, tc := range map[string]struct {
		read registration.Status
		want bool
	}{
		"from before this replica's restart": {linked(time.Hour, "10.0.0.1"), true},
		"with a new address":                 {linked(time.Hour, "10.0.0.2"), false},
		"from a live replica":                {linked(0, "10.0.0.1"), false},
		"marked as silent":                   {registration.Status{Address: "10.0.0.1"}, false},
	} {
		if got := r.onlyLinkChanged(tc.read, linked(0, "10.0.0.1")); got != tc.want {
			t.Errorf("a host %s can wait: %t", name, got)
		}
	}
}
