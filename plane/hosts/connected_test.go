package hosts

import (
	"slices"
	"testing"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

func TestWhatDecidesAConnectedHostsHealth(t *testing.T) {
	for name, c := range map[string]struct {
		says, problem       string
		objection           *onboardingv1.Health
		cordoned, noSidecar bool
		want                string
	}{
		"its own word":                     {says: "ProbeFailed", want: "ProbeFailed"},
		"a cordon, over its word":          {says: "Serving", cordoned: true, want: "Cordoned"},
		"its address, over a cordon":       {says: "Serving", cordoned: true, objection: &onboardingv1.Health{Reason: "AddressInUse"}, want: "AddressInUse"},
		"no boot config, for a new host":   {says: "Starting", problem: "no package", noSidecar: true, want: "NoBootConfig"},
		"but not for one with a sidecar":   {says: "ProbeFailed", problem: "no package", want: "ProbeFailed"},
		"nor for one that serves":          {says: "Serving", problem: "no package", noSidecar: true, want: "Serving"},
		"the record, until it has a probe": {want: "Serving"},
	} {
		b := serving(t)
		state := b.Link.State
		state.Health, b.Enrollment.Spec.Cordoned = nil, c.cordoned
		if c.says != "" {
			state.Health = &onboardingv1.Health{Healthy: c.says == "Serving", Reason: c.says}
		}
		if c.noSidecar {
			state.Sidecar = nil
		}
		if got := (&decider{View: &b.View}).verdict(c.objection, c.problem); got.GetReason() != c.want || got.GetHealthy() != (c.want == "Serving") {
			t.Errorf("%s: got {%v}, want %s", name, got, c.want)
		}
	}
}

// A fleet's join costs the API server this many writes for each host.
func TestJoinWritesEachRecordOnce(t *testing.T) {
	for says, want := range map[string][]WriteKind{
		onboardingv1.HealthServing:  {CreateRegistration, UpdateRegistrationStatus, CreateEntry, UpdateEntryStatus, UpdateEnrollment},
		onboardingv1.HealthStarting: {CreateRegistration, UpdateRegistrationStatus, CreateEntry, UpdateEnrollment},
	} {
		b := serving(t)
		b.Registration, b.Entry, b.Memory, b.Enrollment.Spec.Proven.GroupUID = nil, nil, new(Memory), ""
		if got := b.say(says); !slices.Equal(got, want) {
			t.Errorf("a host that says %s costs the writes %v, want %v", says, got, want)
		}
	}
}
