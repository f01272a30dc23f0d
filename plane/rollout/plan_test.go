package rollout

import (
	"cmp"
	"errors"
	"testing"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/boot"
)

// Asking for a version makes the plane pull it.
func TestHostsClaimMakesThePlaneAskForNoNewVersion(t *testing.T) {
	for claimed, want := range map[string]string{"1.28.2": "1.28.2", "1.27.0": "1.27.0", "9.9.9": "none", "": "none"} {
		asked := "none"
		packages := func(_ boot.Image, version, _ string) (*onboardingv1.Package, error) {
			asked = version
			return new(onboardingv1.Package), nil
		}
		Plan{proven: "1.27.0"}.Choose(packages, boot.Image{Version: "1.28.2"}, "default", "amd64", &onboardingv1.SidecarState{Generation: "a", Revision: "default", Version: claimed}, false)
		if asked != want {
			t.Errorf("for a host that claims %q the plane asks for %q, want %q", claimed, asked, want)
		}
	}
}

func TestWhichSidecarAHostGets(t *testing.T) {
	packages := func(_ boot.Image, version, _ string) (*onboardingv1.Package, error) {
		if version == "missing" {
			return nil, errors.New("no such image")
		}
		return &onboardingv1.Package{Version: cmp.Or(version, "default")}, nil
	}
	running := func(revision, version string) *onboardingv1.SidecarState {
		return &onboardingv1.SidecarState{Generation: "a", Revision: revision, Version: version}
	}
	moving := Plan{Version: "next", proven: "old"}
	for name, c := range map[string]struct {
		plan                   Plan
		running                *onboardingv1.SidecarState
		hasHistory             bool
		want, release, problem string
	}{
		"a new host, with no rollout":         {want: "default"},
		"a new host, during a rollout":        {plan: moving, want: "old"},
		"a new host, after it":                {plan: Plan{Version: "next", proven: "next"}, hasHistory: true, want: "next", release: "next#0"},
		"the first host of a group":           {plan: Plan{Version: "next"}, want: "next", release: "next#0"},
		"the first, with a blocked rollout":   {plan: Plan{Version: "next", Problem: "skew"}, want: "default"},
		"a new host, with nothing proven yet": {plan: Plan{Version: "next"}, hasHistory: true, want: "default"},
		"a new host, with no package":         {plan: Plan{proven: "missing"}, problem: "no such image"},
		"an old host, during a rollout":       {plan: moving, running: running("stable", "old"), want: "next", release: "next#0"},
		"an old host, with no target to get":  {plan: Plan{Version: "missing", proven: "old"}, running: running("stable", "old"), want: "old", problem: "no such image"},
		"an old host, whose package is gone":  {plan: Plan{proven: "missing"}, running: running("stable", "missing")},
		"an old host, on another revision":    {plan: Plan{proven: "old"}, running: running("retired", "old"), want: "default"},
	} {
		got := c.plan.Choose(packages, boot.Image{Version: "istiod's"}, "stable", "amd64", c.running, c.hasHistory)
		if got.Package.GetVersion() != c.want || got.Release != c.release || got.Problem != c.problem {
			t.Errorf("%s gets %+v", name, got)
		}
	}
}
