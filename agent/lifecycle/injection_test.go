package lifecycle_test

import (
	"slices"
	"testing"
	"time"

	"mesh.internal/onboarding/agent/lifecycle"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

func injected(version, network string) *onboardingv1.BootConfig {
	config := offer(version)
	config.Injection = &onboardingv1.Injection{ProxyConfig: "{}", Environment: map[string]string{"NETWORK": network}}
	return config
}

func (h *host) expectNetwork(running string, waiting ...string) {
	h.t.Helper()
	if got := h.Sidecars.Active.Config.Environment()["NETWORK"]; got != running || !slices.Equal(h.WaitingSettings(), waiting) {
		h.t.Fatalf("the sidecar has %q and %q wait; want %q and %q", got, h.WaitingSettings(), running, waiting)
	}
}

// waiting returns a host whose sidecar started before the plane knew the injector's settings.
func waiting(t *testing.T) *host {
	h := serving(t)
	h.Start, h.f.Offer = true, injected("1", "east")
	h.step(time.Hour)
	h.expect(lifecycle.Running, onboardingv1.HealthServing, "1")
	h.expectNetwork("", "NETWORK")
	return h
}

func TestInjectorsSettingsWaitForTheNextStartEvenWithNoPlane(t *testing.T) {
	h := waiting(t)
	h.f.Offer, h.f.Connected = nil, false
	h.Machine = lifecycle.New(h.Sidecars, []uint8{0}, h.f.Now)
	h.step(0)
	h.expectNetwork("", "NETWORK")

	h.Machine, h.f.Run = lifecycle.New(h.Sidecars, nil, h.f.Now), lifecycle.Run{}
	h.step(0)
	h.expectNetwork("east")

	h.Start, h.f.Offer = true, injected("1", "west")
	h.step(0)
	h.expectNetwork("east", "NETWORK")
	h.f.Offer = injected("1", "east")
	h.step(0)
	h.expectNetwork("east")
}

func TestNewGenerationBringsTheInjectorsSettingsOnTrial(t *testing.T) {
	h := waiting(t)
	h.f.Offer = injected("1", "east")
	h.f.Offer.Sidecar.Generation = "g2"
	h.step(time.Hour)
	if h.Staged != "g2" {
		t.Fatalf("the host took the generation with no restart, and has %v", h.Sidecars.Active)
	}
	h.f.Permit = permit("2")
	h.step(0)
	h.drain()
	h.expectNetwork("east")

	h.step(readyTimeout)
	h.drain()
	h.step(0)
	h.expectNetwork("")
	if h.Sidecars.Rejected != "g2" {
		t.Errorf("the host has %+v", h.Sidecars)
	}
}

func TestSidecarThatNeverWorkedTakesCorrectedSettingsAtOnce(t *testing.T) {
	h := waiting(t)
	h.Machine, h.f.Run = lifecycle.New(h.Sidecars, nil, h.f.Now), lifecycle.Run{}
	h.step(0)
	h.Start = true
	h.crash()
	if h.Phase != lifecycle.Running {
		t.Fatalf("with nothing new to try, the host is %s", h.Phase)
	}
	h.f.Offer = injected("1", "west")
	h.step(0)
	h.drain()
	h.step(0)
	h.expectNetwork("west")

	h.Start = true
	h.becomeWell()
	h.crash()
	h.f.Offer = injected("1", "south")
	h.drain()
	h.expectNetwork("west", "NETWORK")
}
