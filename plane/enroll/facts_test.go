package enroll

import (
	"strings"
	"testing"

	"mesh.internal/onboarding/plane/admit"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

func inZone(zone string) registration.Identity {
	return registration.Identity{GCP: &registration.GCPIdentity{Zone: zone}}
}

// allowing admits the zones whose letters it is given.
func allowing(zones string) func(admit.Host) admit.Decision {
	return func(host admit.Host) admit.Decision {
		return admit.Decision{Admitted: strings.Contains(zones, host.Identity.GCP.Zone)}
	}
}

func TestCorrectedFactsWaitOnlyIfTheyAloneWouldRemoveAHost(t *testing.T) {
	spec, now := &onboarding.EnrollmentSpec{Identity: inZone("a")}, admit.Host{Identity: inZone("b")}
	for allowed, want := range map[string]bool{"a": true, "b": false, "ab": false, "": false} {
		if got := spares(allowing(allowed), spec, now); got != want {
			t.Errorf("with %q allowed: got %t", allowed, got)
		}
	}
	if !spares(nil, spec, now) || spares(nil, spec, latest(spec)) {
		t.Error("while the group is away, a change must wait, and nothing else")
	}
}

func TestOldFactsCountOnlyWhileAHostIsRegistered(t *testing.T) {
	spec := &onboarding.EnrollmentSpec{Identity: inZone("a"), Corrected: &onboarding.CorrectedFacts{Identity: inZone("b")}}
	for allowed, want := range map[string][2]bool{"a": {true, false}, "b": {true, true}, "": {false, false}} {
		if got := [2]bool{decide(allowing(allowed), spec, true).Admitted, decide(allowing(allowed), spec, false).Admitted}; got != want {
			t.Errorf("with %q allowed, a registered and an absent host get %v", allowed, got)
		}
	}
}
