package lifecycle_test

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/probe"
	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/bootfiles"
	"mesh.internal/onboarding/sidecar/runner"
)

const delay, soak, readyTimeout = 10 * time.Second, time.Minute, 2 * time.Minute

// host plays the agent's loop around a machine.
type host struct {
	*lifecycle.Machine
	t *testing.T
	f lifecycle.Facts
}

func offer(version string) *onboardingv1.BootConfig {
	return &onboardingv1.BootConfig{PropagationDelay: durationpb.New(delay), PacesOwnChanges: true, Sidecar: &onboardingv1.Sidecar{
		Generation: "g" + version, Mode: onboardingv1.Mode_MODE_PROXYLESS, Package: &onboardingv1.Package{Version: version, Sha256: version},
	}}
}

func permit(version string) *onboardingv1.Permit {
	return &onboardingv1.Permit{Generation: "g" + version, Soak: durationpb.New(soak), ReadyTimeout: durationpb.New(readyTimeout)}
}

func serving(t *testing.T) *host {
	h := &host{t: t, f: lifecycle.Facts{
		Now: time.Unix(1e9, 0), Connected: true, Offer: offer("1"), Local: &bootfiles.Local{},
		Binaries: map[string]lifecycle.Binary{"1": {Version: "1"}, "2": {Version: "2"}},
	}}
	h.Machine = lifecycle.New(state.Sidecars{}, nil, h.f.Now)
	h.step(0)
	h.becomeWell()
	h.expect(lifecycle.Running, onboardingv1.HealthServing, "1")
	return h
}

func (h *host) step(passed time.Duration) {
	run := h.Run
	h.f.Now = h.f.Now.Add(passed)
	h.Step(h.f)
	if h.Run != run {
		h.f.Run, h.f.Stopped = lifecycle.Run{}, false
	}
	h.f.Withdrawn = h.f.Withdrawn && !h.Health.GetHealthy()
}

func (h *host) becomeWell() {
	run := &h.f.Run
	run.Process, run.Readiness, run.Probe = runner.Process{PID: 1, Started: h.f.Now}, &bootfiles.Readiness{Ready: true}, &probe.Verdict{Passing: true}
	run.WasReady, run.WasPassing = true, true
	h.step(0)
}

func (h *host) crash() {
	h.f.Run.Process, h.f.Run.Readiness = runner.Process{Failure: errors.New("it died")}, nil
	h.f.Run.Crashes++
	h.step(0)
}

// drain has the plane confirm a withdrawal, and the sidecar exit.
func (h *host) drain() {
	h.f.Withdrawn = true
	h.step(0)
	h.step(delay)
	h.f.Stopped = h.Phase == lifecycle.Draining
	h.step(0)
}

func (h *host) expect(phase lifecycle.Phase, reason, version string) {
	h.t.Helper()
	if got := h.Sidecars.Active.Sidecar().GetPackage().GetVersion(); h.Phase != phase || h.Health.GetReason() != reason || got != version {
		h.t.Fatalf("the host is %s and %v on %q; want %s and %s on %q", h.Phase, h.Health, got, phase, reason, version)
	}
}

func onTrial(t *testing.T) *host {
	h := serving(t)
	h.f.Offer, h.f.Permit = offer("2"), permit("2")
	h.step(0)
	h.drain()
	h.expect(lifecycle.Running, onboardingv1.HealthStarting, "2")
	return h
}

func TestExitWaitsForThePlaneAndThenForCallers(t *testing.T) {
	h := serving(t)
	h.f.Exit = "stopping"
	h.step(0)
	h.step(delay)
	h.f.Withdrawn = true
	h.step(0)
	h.step(delay - 1)
	if !h.Wake.Equal(h.f.Now.Add(1)) {
		t.Errorf("the machine wants to wake in %s", h.Wake.Sub(h.f.Now))
	}
	h.expect(lifecycle.Withdrawing, onboardingv1.HealthLeaving, "1")
	h.step(1)
	h.expect(lifecycle.Draining, onboardingv1.HealthLeaving, "1")
	h.f.Stopped = true
	h.step(0)
	h.expect(lifecycle.Deregistering, onboardingv1.HealthLeaving, "1")
	h.f.Deregistered = true
	h.step(0)
	h.expect(lifecycle.Out, onboardingv1.HealthLeaving, "1")
}

func TestChangeWaitsForAPermitThePlaneAndTheDisk(t *testing.T) {
	for name, hold := range map[string]func(*lifecycle.Facts){
		"no permit":          func(f *lifecycle.Facts) { f.Permit = nil },
		"another's permit":   func(f *lifecycle.Facts) { f.Permit = permit("3") },
		"no link":            func(f *lifecycle.Facts) { f.Connected = false },
		"a full disk":        func(f *lifecycle.Facts) { f.DiskProblem = "no space left" },
		"a failed download":  func(f *lifecycle.Facts) { f.Binaries["2"] = lifecycle.Binary{Problem: "wrong digest"} },
		"a running download": func(f *lifecycle.Facts) { delete(f.Binaries, "2") },
	} {
		t.Run(name, func(t *testing.T) {
			h := serving(t)
			h.f.Offer, h.f.Permit = offer("2"), permit("2")
			hold(&h.f)
			h.step(time.Hour)
			h.expect(lifecycle.Running, onboardingv1.HealthServing, "1")
		})
	}
}

func TestChangeStaysOnlyAfterItsSoak(t *testing.T) {
	h := onTrial(t)
	h.becomeWell()
	h.step(soak - 1)
	if h.Sidecars.Trial == nil {
		t.Fatal("the trial ended early")
	}
	h.step(1)
	if h.Sidecars.Trial != nil {
		t.Fatal("the trial has not ended")
	}
	h.crash()
	h.expect(lifecycle.Running, onboardingv1.HealthSidecarDown, "2")
}

func TestFailedTrialIsUndoneWithoutThePlaneAndNotTriedAgain(t *testing.T) {
	for problem, fail := range map[string]func(*host){
		"not healthy 2m0s": func(h *host) { h.f.Connected = true; h.step(readyTimeout); h.f.Connected = false },
		"failed 3 times":   func(h *host) { h.crash(); h.crash(); h.crash() },
		"during the soak":  func(h *host) { h.becomeWell(); h.crash() },
		"the probe fails": func(h *host) {
			h.becomeWell()
			*h.f.Run.Probe = probe.Verdict{Message: "the probe fails"}
			h.step(readyTimeout)
		},
	} {
		t.Run(problem, func(t *testing.T) {
			h := onTrial(t)
			h.f.Connected, h.f.Withdrawn = false, false
			fail(h)
			h.step(time.Minute)
			h.f.Stopped = true
			h.step(0)
			h.f.Connected = true
			h.becomeWell()
			h.expect(lifecycle.Running, onboardingv1.HealthServing, "1")
			if h.Sidecars.Rejected != "g2" || !strings.Contains(h.Problem(h.f), problem) {
				t.Errorf("the host rejected %q because %q", h.Sidecars.Rejected, h.Problem(h.f))
			}
		})
	}
}

func TestWhatNeedsNoRestartGetsNone(t *testing.T) {
	h := serving(t)
	h.f.Offer, h.f.Roots = offer("1"), []byte("new")
	h.f.Offer.Sidecar.Generation, h.f.Offer.ShortNames = "renamed", true
	h.step(0)
	h.expect(lifecycle.Running, onboardingv1.HealthServing, "1")
	if config := h.Sidecars.Active.Config; string(config.GetMeshRoots()) != "new" || !config.GetShortNames() || config.GetSidecar().GetGeneration() != "renamed" {
		t.Errorf("the host runs %v", config)
	}
}

func TestDefaultsThatAnEarlierAgentPassedOverChangeNothing(t *testing.T) {
	h := serving(t)
	h.f.Offer = offer("1")
	h.f.Offer.Sidecar.Defaults = onboardingv1.CurrentDefaults
	h.step(0)
	h.expect(lifecycle.Running, onboardingv1.HealthServing, "1")
	if got := h.Sidecars.Active.Sidecar().GetDefaults(); got != 0 {
		t.Errorf("the host follows defaults %d", got)
	}
}

func TestOptingInToNewDefaultsWaitsForAPermit(t *testing.T) {
	h := serving(t)
	h.f.Offer = offer("1")
	h.f.Offer.Sidecar.Generation, h.f.Offer.Sidecar.Defaults = "opted in", onboardingv1.CurrentDefaults
	h.step(0)
	if h.Staged != "opted in" || h.Sidecars.Active.Sidecar().GetDefaults() != 0 {
		t.Errorf("the host has staged %q and runs %v", h.Staged, h.Sidecars.Active.Sidecar())
	}
}

func TestSidecarStartsOnlyWhenIstiodWouldAnswer(t *testing.T) {
	for name, lack := range map[string]func(*lifecycle.Facts){
		"files":        func(f *lifecycle.Facts) { f.Run.Prepared = false },
		"a tunnel":     func(f *lifecycle.Facts) { f.TunnelTried = false },
		"a credential": func(f *lifecycle.Facts) { f.HasCredential = false },
		"the cloud":    func(f *lifecycle.Facts) { f.InService = false },
		"its program":  func(f *lifecycle.Facts) { f.Binaries = nil },
	} {
		t.Run(name, func(t *testing.T) {
			h := onTrial(t)
			h.f.Run.Prepared, h.f.TunnelTried, h.f.HasCredential, h.f.InService = true, true, true, true
			whole := h.f
			lack(&h.f)
			h.step(0)
			if h.Start {
				t.Fatal("the sidecar starts without it")
			}
			h.f = whole
			h.step(0)
			if !h.Start {
				t.Fatal("the sidecar does not start with it")
			}
			lack(&h.f)
			h.step(0)
			if !h.Start {
				t.Error("a sidecar that has started is no longer kept running")
			}
		})
	}
}

func TestRestartedAgentSaysNothingUntilItKnows(t *testing.T) {
	h := serving(t)
	h.Machine, h.f.Run = lifecycle.New(h.Sidecars, []uint8{0}, h.f.Now), lifecycle.Run{}
	h.step(time.Hour)
	h.f.Run.Process, h.f.Run.Readiness = runner.Process{PID: 1}, &bootfiles.Readiness{Ready: true}
	h.step(0)
	if h.Health != nil {
		t.Errorf("before its first probe the host is %v", h.Health)
	}
	h.becomeWell()
	h.expect(lifecycle.Running, onboardingv1.HealthServing, "1")
}

func TestNoOrderOfEventsDrainsAHostThatHasCallers(t *testing.T) {
	for seed := range uint64(60) {
		h, random := serving(t), rand.New(rand.NewPCG(seed, 0))
		pick := func() string { return []string{"1", "2"}[random.IntN(2)] }
		events := []func(){
			func() { h.f.Offer = offer(pick()) },
			func() { h.f.Permit = permit(pick()) },
			func() { h.f.Permit = &onboardingv1.Permit{OwnChange: h.OwnChange} },
			func() { h.f.Connected = !h.f.Connected },
			func() { h.f.Withdrawn = h.f.Connected && !h.Health.GetHealthy() },
			func() { h.f.Stopped = h.Phase == lifecycle.Draining },
			func() { h.f.Local = &bootfiles.Local{Stdout: pick()} },
			func() { h.f.Cordons = []string{"admin"}[:random.IntN(2)] },
			h.becomeWell,
		}
		lastHealthy := h.f.Now
		for range 200 {
			if h.Health.GetHealthy() {
				lastHealthy = h.f.Now
			}
			wasOnTrial := h.Sidecars.Trial != nil
			events[random.IntN(len(events))]()
			h.step(time.Duration(random.IntN(4)) * time.Second)
			if h.Health.GetHealthy() && (h.Phase != lifecycle.Running || !h.f.Run.Ready() || len(h.f.Cordons) > 0) {
				t.Fatalf("seed %d: healthy while %s with %+v", seed, h.Phase, h.f)
			}
			if h.Phase == lifecycle.Draining && !wasOnTrial && h.f.Now.Sub(lastHealthy) < delay {
				t.Fatalf("seed %d: draining %s after it was healthy", seed, h.f.Now.Sub(lastHealthy))
			}
		}
		h.f.Exit, h.f.Connected = "stopping", false
		for range 4 {
			h.f.Stopped = h.Phase == lifecycle.Draining
			h.step(time.Minute)
		}
		if h.Phase != lifecycle.Out {
			t.Fatalf("seed %d: an exit without the plane is stuck in %s", seed, h.Phase)
		}
	}
}
