package audit

import (
	"fmt"
	"testing"

	"mesh.internal/onboarding/plane/crd/onboarding"
)

func TestVerbsFollowWhatChangedAndNotTheStamp(t *testing.T) {
	type spec = onboarding.EnrollmentSpec
	for name, c := range map[string]struct {
		was, is     spec
		stamp, want string
	}{
		"a stamp that lies":            {spec{}, spec{Evicted: true}, "label", "[evict]"},
		"two changes with kubectl":     {spec{Evicted: true}, spec{Restart: "a"}, "", "[readmit restart]"},
		"a cordon that must wait":      {spec{}, spec{CordonQueued: true}, "cordon", "[cordon]"},
		"its turn":                     {spec{CordonQueued: true}, spec{Cordoned: true}, "", "[]"},
		"a cordon that does not wait":  {spec{CordonQueued: true}, spec{Cordoned: true}, "cordon", "[cordon]"},
		"an uncordon before its turn":  {spec{CordonQueued: true}, spec{}, "uncordon", "[uncordon]"},
		"the release of the brake":     {spec{}, spec{}, "brake-release", "[brake-release]"},
		"a write of the plane's alone": {spec{}, spec{Dismissed: true}, "", "[]"},
	} {
		if got := fmt.Sprint(verbsBetween(&c.was, &c.is, Stamp{Action: c.stamp})); got != c.want {
			t.Errorf("%s is logged as %s", name, got)
		}
	}
}

func TestEarlierStampIsNotTakenForANewOne(t *testing.T) {
	before, stamped := new(onboarding.JoinToken), new(onboarding.JoinToken)
	Stamp{Action: "token-create", By: "first"}.Put(stamped)
	timeless := stamped.DeepCopy()
	delete(timeless.Annotations, atAnnotation)
	if got := newStamp(before, stamped).By + "," + newStamp(stamped, stamped).By + "," + newStamp(stamped, timeless).By; got != "first,," {
		t.Errorf("the authors are %q", got)
	}
}
