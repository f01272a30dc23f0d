package fleet

import (
	"testing"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

func TestRestartIsOverOnlyOnceItsTrialIs(t *testing.T) {
	for name, c := range map[string]struct {
		sidecar      registration.SidecarStatus
		done, failed bool
	}{
		"waiting for its turn":  {registration.SidecarStatus{Restart: "earlier", OwnChange: "x"}, false, false},
		"an earlier one failed": {registration.SidecarStatus{FailedRestart: "earlier"}, false, false},
		"on trial":              {registration.SidecarStatus{Restart: "this", OwnChange: "x"}, false, false},
		"proven":                {registration.SidecarStatus{Restart: "this"}, true, false},
		"undone":                {registration.SidecarStatus{FailedRestart: "this"}, true, true},
	} {
		host := Host{record: &registration.WorkloadAutoRegistration{Status: registration.Status{Sidecar: c.sidecar}}}
		if done, failure := progress(host, true, onboarding.Action{Verb: onboarding.VerbRestart, Restart: "this"}); done != c.done || (failure != nil) != c.failed {
			t.Errorf("%s: done is %t: %v", name, done, failure)
		}
	}
}

func TestWaitEndsWhenTheOtherOrderKeepsAHostOut(t *testing.T) {
	for verb, spec := range map[onboarding.Verb]onboarding.EnrollmentSpec{onboarding.VerbUncordon: {Evicted: true}, onboarding.VerbReadmit: {Cordoned: true}} {
		if done, failure := progress(Host{enrollment: &onboarding.Enrollment{Spec: spec}}, true, onboarding.Action{Verb: verb}); !done || failure == nil {
			t.Errorf("%s: done is %t: %v", verb, done, failure)
		}
	}
}
