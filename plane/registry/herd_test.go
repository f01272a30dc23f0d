package registry

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/registration"
)

func TestHerdWaitsForALullButNotForEver(t *testing.T) {
	for _, tc := range []struct {
		name                  string
		perSecond, seconds    int64
		atLeastNow, atMostNow int64
	}{
		{"a trickle waits for nothing", herdTrickle, 30, 600, 600},
		{"a herd is held but for the trickle", 500, 10, herdBurst + 9*herdTrickle, herdBurst + 10*herdTrickle},
		{"an endless one is let go at the limit", 100, 70, 60 * 100, 65 * 100},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var released atomic.Int64
				h := newHerd(func(types.NamespacedName) { released.Add(1) })
				for range tc.perSecond * tc.seconds {
					h.add(types.NamespacedName{})
					time.Sleep(time.Second / time.Duration(tc.perSecond))
				}
				if got := released.Load(); got < tc.atLeastNow || got > tc.atMostNow {
					t.Errorf("%d were released as they came, want %d to %d", got, tc.atLeastNow, tc.atMostNow)
				}
				time.Sleep(herdLull)
				synctest.Wait()
				if got := released.Load(); got != tc.perSecond*tc.seconds {
					t.Errorf("after a lull %d of %d were released", got, tc.perSecond*tc.seconds)
				}
			})
		})
	}
}

func TestNoNewsButTheLinkIsHeldBack(t *testing.T) {
	type record = registration.WorkloadAutoRegistration
	for name, change := range map[string]func(*Arrival, *record){
		"":                        func(*Arrival, *record) {},
		"a failed probe":          func(a *Arrival, _ *record) { a.State.Health.Healthy = false },
		"a host that is leaving":  func(a *Arrival, _ *record) { a.State.Leaving = true },
		"a new address":           func(a *Arrival, _ *record) { a.State.Addresses[0].Ip = "10.0.0.2" },
		"a cordon":                func(a *Arrival, _ *record) { a.Enrollment.Spec.Cordoned = true },
		"a copy":                  func(a *Arrival, _ *record) { a.Hello.Machine = "copy" },
		"a recovery":              func(_ *Arrival, r *record) { SetHealth(r, cordoned(), time.Now()) },
		"a host marked as silent": func(_ *Arrival, r *record) { r.Status.ActiveAgentConnection = nil },
		"a live replica's host":   func(_ *Arrival, r *record) { r.Status.ActiveAgentConnection.Since.Time = time.Now() },
	} {
		r, cache := idleRegistry(t), new(oneRecord)
		r.Cluster.Client = cache
		a := Arrival{Enrollment: enrolled("vm"), Hello: &onboardingv1.Hello{Machine: "original"}, State: healthy(true)}
		a.State.Addresses = []*onboardingv1.Address{{Ip: "10.0.0.1"}}
		cache.record.Spec.Identity.JoinToken = new(registration.JoinTokenIdentity)
		cache.record.Status = registration.Status{Machine: "original", Address: "10.0.0.1", ActiveAgentConnection: &registration.AgentConnection{
			ConnectedTo: r.Replica.Name(), Since: &metav1.MicroTime{Time: time.Now().Add(-time.Hour)},
		}}
		SetHealth(&cache.record, a.State.GetHealth(), time.Now())
		change(&a, &cache.record)
		if held := r.onlyLinkChanged(t.Context(), newSession(a), a); held != (name == "") {
			t.Errorf("with %q as the news, held back is %t", name, held)
		}
	}
}
