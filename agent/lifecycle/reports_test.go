package lifecycle_test

import (
	"testing"

	"mesh.internal/onboarding/agent/lifecycle"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// having returns the reports of a host that has been, for each letter, serving, failing, unsure or leaving.
func having(letters string) *lifecycle.Reports {
	reports := new(lifecycle.Reports)
	for _, letter := range letters {
		state := &onboardingv1.HostState{Leaving: letter == 'l'}
		if letter != 'u' {
			state.Health = &onboardingv1.Health{Healthy: letter == 's'}
		}
		reports.Next(state)
	}
	return reports
}

func TestOnlyAnAnswerToTheLatestWordsLetsAHostStopItsSidecar(t *testing.T) {
	for name, c := range map[string]struct {
		said                    string
		answered                uint64
		healthy, registered     bool
		withdrawn, deregistered bool
	}{
		"no answer yet":                         {said: "sf"},
		"a withdrawal":                          {said: "sf", answered: 2, registered: true, withdrawn: true},
		"one that could not be written":         {said: "sf", answered: 2, healthy: true, registered: true},
		"one from before it served again":       {said: "fsf", answered: 1, registered: true},
		"one from before it was unsure":         {said: "fuf", answered: 1, registered: true},
		"one of a host that says it serves":     {said: "s", answered: 1, registered: true},
		"one to a word that was only repeated":  {said: "sssf", answered: 2, registered: true, withdrawn: true},
		"a leave":                               {said: "sl", answered: 2, withdrawn: true, deregistered: true},
		"one whose registration stays":          {said: "sl", answered: 2, registered: true, withdrawn: true},
		"no registration from before the leave": {said: "fl", answered: 1, withdrawn: true},
		"no registration, and no leave":         {said: "f", answered: 1, withdrawn: true},
	} {
		reports := having(c.said)
		if c.answered > 0 {
			reports.Hear(&onboardingv1.Standing{Sequence: c.answered, Health: &onboardingv1.Health{Healthy: c.healthy}, Registered: c.registered})
		}
		if reports.Withdrawn() != c.withdrawn || reports.Deregistered() != c.deregistered {
			t.Errorf("%s: withdrawn is %t, and deregistered %t", name, reports.Withdrawn(), reports.Deregistered())
		}
	}
}

func TestPermitsEndWithTheLinkAndAWithdrawalDoesNot(t *testing.T) {
	reports := having("sf")
	reports.Hear(&onboardingv1.Standing{Sequence: 2, Permit: permit("2"), Agent: &onboardingv1.AgentOffer{Permit: new(onboardingv1.AgentPermit)}})
	if reports.Permit == nil || reports.AgentPermit == nil {
		t.Fatalf("the permits were not taken: %+v", reports)
	}
	reports.LinkEnded()
	if reports.Permit != nil || reports.AgentPermit != nil || !reports.Withdrawn() {
		t.Errorf("after the link: %+v", reports)
	}
}
