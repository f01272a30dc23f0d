package lifecycle_test

import (
	"strings"
	"testing"
	"time"

	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/probe"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/bootfiles"
)

// grant gives the host the turn that it asks for.
func (h *host) grant() {
	h.t.Helper()
	if h.OwnChange == "" {
		h.t.Fatal("the host asks for no turn")
	}
	h.f.Permit = permit("")
	h.f.Permit.Generation, h.f.Permit.OwnChange = "", h.OwnChange
	h.step(0)
}

func TestOwnChangeWaitsForItsTurnAndIsUndoneIfItFails(t *testing.T) {
	for name, change := range map[string]func(*lifecycle.Facts){
		"labels": func(f *lifecycle.Facts) {
			f.Offer = offer("1")
			f.Offer.Sidecar.Environment = map[string]string{"role": "primary"}
		},
		"a restart from the cluster": func(f *lifecycle.Facts) {
			f.Offer = offer("1")
			f.Offer.Sidecar.Restart = "asked"
		},
		"settings": func(f *lifecycle.Facts) { f.Local = &bootfiles.Local{AdminPort: 1} },
	} {
		t.Run(name, func(t *testing.T) {
			h := serving(t)
			before := h.Sidecars.Active
			change(&h.f)
			h.step(time.Hour)
			h.expect(lifecycle.Running, onboardingv1.HealthServing, "1")
			h.grant()
			h.drain()
			if h.Sidecars.Active == before || h.SidecarState(h.f).GetOnTrial() {
				t.Fatalf("the host has not made its change, or blames the group: %v", h.SidecarState(h.f))
			}
			h.step(readyTimeout)
			h.drain()
			h.becomeWell()
			h.step(time.Hour)
			h.expect(lifecycle.Running, onboardingv1.HealthServing, "1")
			if h.Sidecars.Active.Local != before.Local || h.OwnChange != "" || h.Sidecars.Rejected != "" || !strings.Contains(h.OwnWarning(h.f), "undid") {
				t.Errorf("after the undo the host is %v, and warns %q", h.SidecarState(h.f), h.OwnWarning(h.f))
			}
		})
	}
}

func TestOwnChangeThatNeedsNoTurn(t *testing.T) {
	for name, change := range map[string]func(*lifecycle.Facts){
		"a new address":  func(f *lifecycle.Facts) { f.Offer = offer("1"); f.Offer.Sidecar.Address = "10.0.0.2" },
		"a retired root": func(f *lifecycle.Facts) { f.Run.Readiness.Stale = true },
		"an older plane": func(f *lifecycle.Facts) { f.Offer.PacesOwnChanges, f.Local = false, &bootfiles.Local{AdminPort: 1} },
	} {
		h := serving(t)
		change(&h.f)
		h.step(0)
		if h.Phase != lifecycle.Withdrawing {
			t.Errorf("%s: the host is %s", name, h.Phase)
		}
	}
}

func TestNewProbeDecidesNothingUntilItHasPassed(t *testing.T) {
	h := serving(t)
	h.f.Offer = offer("1")
	h.f.Offer.Probe = &onboardingv1.Probe{PeriodSeconds: 3}
	h.step(0)
	h.f.Run.NewProbe = &probe.Verdict{Message: "connection refused"}
	h.step(time.Hour)
	h.expect(lifecycle.Running, onboardingv1.HealthServing, "1")
	if h.OwnChange != "" || h.ProbeProblem(h.f) != "connection refused" {
		t.Errorf("with a probe that fails the host is %v", h.SidecarState(h.f))
	}
	h.f.Run.NewProbe = &probe.Verdict{Passing: true}
	h.step(time.Hour)
	h.grant()
	h.step(soak - 1)
	if h.Sidecars.Active.Config.GetProbe() != nil {
		t.Error("the probe was taken before its soak was over")
	}
	h.step(1)
	if h.Sidecars.Active.Config.GetProbe() == nil || h.OwnChange != "" || h.Run != 0 {
		t.Errorf("the probe was not taken, or cost a restart: %v", h.SidecarState(h.f))
	}
}

func TestOutageOfThePlaneDoesNotCountAgainstAChange(t *testing.T) {
	h := onTrial(t)
	h.f.Connected, h.f.Permit = false, nil
	h.step(readyTimeout - time.Second)
	h.f.Connected = true
	h.step(time.Second)
	h.drain()
	h.becomeWell()
	if h.Sidecars.Rejected != "" || h.Staged != "g2" {
		t.Errorf("the host is %v", h.SidecarState(h.f))
	}
}

func TestHostThatWasFailingProvesNothingAndGoesBackOnceOthersServe(t *testing.T) {
	h := serving(t)
	h.f.Run.Probe, h.f.Offer, h.f.Permit = &probe.Verdict{}, offer("2"), permit("2")
	h.f.Permit.Unproven = true
	h.step(0)
	h.drain()
	h.becomeWell()
	h.f.Run.Probe = &probe.Verdict{}
	h.step(time.Hour)
	if h.Sidecars.Trial == nil {
		t.Fatal("the trial ended with a probe that fails")
	}
	h.f.Permit.OthersServe = true
	h.step(0)
	h.step(readyTimeout)
	h.drain()
	h.expect(lifecycle.Running, onboardingv1.HealthStarting, "1")
	if state := h.SidecarState(h.f); state.GetPostponed() != "g2" || state.GetRejected() != "" {
		t.Errorf("the host is %v", state)
	}
}

func TestSecondChangeDuringTheSoakWaitsForATurn(t *testing.T) {
	h := onTrial(t)
	h.becomeWell()
	h.f.Offer = offer("1")
	h.step(0)
	h.expect(lifecycle.Running, onboardingv1.HealthServing, "2")
	if h.Staged != "g1" {
		t.Errorf("the host has staged %q", h.Staged)
	}
}
