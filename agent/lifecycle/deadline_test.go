package lifecycle_test

import (
	"testing"
	"time"

	"mesh.internal/onboarding/agent/lifecycle"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

func TestStoppingTaskIsWithdrawnAtOnceAndKeepsItsSidecarUntilTheSignal(t *testing.T) {
	h := serving(t)
	h.f.Exit, h.f.AwaitsSignal = "ECS is stopping this task", true
	h.step(0)
	h.expect(lifecycle.Withdrawing, onboardingv1.HealthLeaving, "1")
	h.f.Withdrawn = true
	h.step(0)
	h.step(time.Hour)
	h.expect(lifecycle.Withdrawing, onboardingv1.HealthLeaving, "1")

	h.f.AwaitsSignal, h.f.KilledAt = false, h.f.Now.Add(30*time.Second)
	h.step(0)
	h.expect(lifecycle.Draining, onboardingv1.HealthLeaving, "1")
}

func TestExitEndsBeforeTheKillWhateverHoldsItUp(t *testing.T) {
	for name, hold := range map[string]func(*lifecycle.Facts){
		"a plane that does not answer": func(*lifecycle.Facts) {},
		"a request that never ends":    func(f *lifecycle.Facts) { f.Withdrawn, f.InFlight = true, true },
	} {
		t.Run(name, func(t *testing.T) {
			h := serving(t)
			killedAt := h.f.Now.Add(30 * time.Second)
			h.f.Exit, h.f.KilledAt = "stopping", killedAt
			hold(&h.f)
			for h.step(0); h.Phase == lifecycle.Withdrawing; {
				h.step(h.Wake.Sub(h.f.Now))
			}
			drain := lifecycle.DrainBy(killedAt).Sub(h.f.Now)
			if drain <= 5*time.Second {
				t.Errorf("the sidecar has %s to drain, and Istio's default is 5s", drain)
			}
			h.f.Stopped = true
			for h.step(drain); h.Phase == lifecycle.Deregistering; {
				h.step(h.Wake.Sub(h.f.Now))
			}
			if h.Phase != lifecycle.Out || !h.f.Now.Before(killedAt) {
				t.Errorf("the host is %s with %s left", h.Phase, killedAt.Sub(h.f.Now))
			}
		})
	}
}
