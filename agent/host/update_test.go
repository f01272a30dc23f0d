package host

import (
	"testing"

	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

func TestUpdatesAreOnForNewHostsAndWhereTheOwnerSaysSo(t *testing.T) {
	joinedEarlier, joinedNow := &state.Enrollment{Defaults: onboardingv1.CurrentDefaults}, &state.Enrollment{Updates: true}
	for what, test := range map[string]struct {
		enrollment, ofWorkload *state.Enrollment
		enabled                *bool
		want                   onboardingv1.AgentUpdate_Mode
	}{
		"joining":                   {nil, nil, nil, onboardingv1.AgentUpdate_MODE_ON},
		"joined with this agent":    {joinedNow, nil, nil, onboardingv1.AgentUpdate_MODE_ON},
		"turned off":                {joinedNow, nil, new(false), onboardingv1.AgentUpdate_MODE_OFF},
		"joined earlier":            {joinedEarlier, nil, nil, onboardingv1.AgentUpdate_MODE_NOT_OPTED_IN},
		"a workload joined earlier": {nil, joinedEarlier, nil, onboardingv1.AgentUpdate_MODE_NOT_OPTED_IN},
		"and turned on":             {joinedEarlier, nil, new(true), onboardingv1.AgentUpdate_MODE_ON},
	} {
		setup := Setup{Identity: state.Identity{Enrollment: test.enrollment}, Workloads: []Setup{{Identity: state.Identity{Enrollment: test.ofWorkload}}}}
		setup.Settings.Agent.Updates.Enabled = test.enabled
		_, err := setup.AllowsUpdates()
		if got := setup.UpdateMode(); got != test.want || (err == nil) != (got == onboardingv1.AgentUpdate_MODE_ON) {
			t.Errorf("%s: got %s and %v", what, got, err)
		}
	}
}

func TestSeveralWorkloadsFollowOneOffer(t *testing.T) {
	type offer = onboardingv1.AgentOffer
	none, one, other := &offer{}, &offer{Change: "1#0", Version: "1"}, &offer{Change: "2#0", Version: "2"}
	turn := &offer{Change: "1#1", Version: "1", Permit: new(onboardingv1.AgentPermit)}
	for _, test := range []struct {
		offers   []*offer
		chosen   int
		conflict bool
	}{
		{[]*offer{nil}, -1, false}, {[]*offer{nil, none}, 1, false}, {[]*offer{none, one, nil}, 1, false},
		{[]*offer{{Change: "1#9", Version: "1"}, one}, 1, false}, {[]*offer{one, turn}, 1, false}, {[]*offer{turn, none, other}, -1, true},
	} {
		if chosen, conflict := chooseOffer(test.offers, "1#9"); chosen != test.chosen || (conflict != "") != test.conflict {
			t.Errorf("of %v it chose %d, with %q", test.offers, chosen, conflict)
		}
	}
}
