package lifecycle_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/bootfiles"
	"mesh.internal/onboarding/sidecar/runner"
)

func explicit(version string) *onboardingv1.BootConfig {
	config := offer(version)
	config.Sidecar.Mode, config.Sidecar.Address = onboardingv1.Mode_MODE_EXPLICIT, "10.0.0.1"
	return config
}

// withEnvoy is a serving host that can overlap its sidecars.
func withEnvoy(t *testing.T) *host {
	h := serving(t)
	h.Machine, h.f.Run, h.f.Offer, h.f.SwapPort = lifecycle.New(state.Sidecars{}, nil, h.f.Now), lifecycle.Run{}, explicit("1"), 100
	h.f.Binaries["3"], h.f.Binaries["4"] = lifecycle.Binary{Version: "3"}, lifecycle.Binary{Version: "4"}
	h.step(0)
	h.becomeWell()
	return h
}

func (h *host) permitSwap(version string) {
	h.f.Offer, h.f.Permit, h.f.Next = explicit(version), permit(version), lifecycle.Run{}
	h.step(0)
}

// takeOver makes the new sidecar ready, and closes the listeners of the old one.
func (h *host) takeOver() {
	h.t.Helper()
	if h.Sidecars.Swap == nil {
		h.t.Fatal("no sidecar is starting")
	}
	old := h.Sidecars.Active.Slot()
	h.f.Next = lifecycle.Run{Process: runner.Process{PID: 2}, Readiness: &bootfiles.Readiness{Ready: true}, WasReady: true}
	h.step(0)
	h.f.Run.Crashes, h.f.Next, h.f.Drains[old] = 0, lifecycle.Run{}, lifecycle.Drain{Closed: true}
	h.becomeWell()
}

func (h *host) swapTo(version string) {
	h.t.Helper()
	h.permitSwap(version)
	h.takeOver()
	h.step(soak)
}

// expectDrains names each by its version, with a ! if it is being ended.
func (h *host) expectDrains(want string) {
	h.t.Helper()
	var got []string
	for _, drain := range h.Sidecars.Draining {
		got = append(got, drain.Sidecar.Version+map[bool]string{true: "!"}[drain.Ending])
	}
	if strings.Join(got, " ") != want {
		h.t.Fatalf("%q drain, want %q", got, want)
	}
}

func TestSwapKeepsTheHostServingAndTheOldSidecarUntilItsLimit(t *testing.T) {
	h := withEnvoy(t)
	h.permitSwap("2")
	h.expect(lifecycle.Running, onboardingv1.HealthServing, "1")
	if place := h.Sidecars.Next().Place; place != (state.Place{Slot: 1, StatusPort: 100, AdminPort: 101}) || h.Staged != "g2" {
		t.Errorf("the new sidecar is at %+v, and %q is staged", place, h.Staged)
	}
	h.takeOver()
	h.expect(lifecycle.Running, onboardingv1.HealthServing, "2")
	h.step(onboardingv1.DefaultDrainLimit - 1)
	h.expectDrains("1")
	h.step(1)
	h.expectDrains("1!")
	h.f.Drains[0].Ended = true
	h.step(0)
	h.expectDrains("")
}

func TestWhatEndsADrainEarly(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*lifecycle.Facts)
		after  time.Duration
	}{
		"no connections":    {func(f *lifecycle.Facts) { f.Drains[0].Idle = true }, 0},
		"an eviction":       {func(f *lifecycle.Facts) { f.Barred = true }, 0},
		"another policy":    {func(f *lifecycle.Facts) { f.Policy, f.Drains[0].Policy = "new", "old" }, 35 * time.Second},
		"the group's limit": {func(f *lifecycle.Facts) { f.Offer.DrainLimit = durationpb.New(time.Minute) }, time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			h := withEnvoy(t)
			h.permitSwap("2")
			h.takeOver()
			test.change(&h.f)
			h.step(0)
			if test.after > 0 {
				h.step(test.after - 1)
				h.expectDrains("1")
				h.step(1)
			}
			h.expectDrains("1!")
		})
	}
}

func TestPolicyAsAnotherRevisionWritesItIsNoChange(t *testing.T) {
	h := withEnvoy(t)
	h.f.Offer, h.f.Permit = explicit("2"), permit("2")
	h.f.Offer.Sidecar.Revision = "canary"
	h.step(0)
	h.takeOver()
	h.f.Policy, h.f.Drains[0].Policy = "by canary", "by default"
	h.step(0)
	h.step(time.Minute)
	h.expectDrains("1")
	h.f.Policy = "changed"
	h.step(0)
	h.step(time.Minute)
	h.expectDrains("1!")
}

func TestNewSidecarThatFailsLeavesTheOldOneServing(t *testing.T) {
	for name, test := range map[string]struct {
		fail     func(*lifecycle.Facts)
		rejected string
	}{
		"crashes":           {func(f *lifecycle.Facts) { f.Next.Crashes, f.Next.Process.Failure = 3, errors.New("it died") }, "g2"},
		"rejects":           {func(f *lifecycle.Facts) { f.Next.Readiness = &bootfiles.Readiness{Ready: true, Rejected: "a route"} }, "g2"},
		"has no listener":   {func(f *lifecycle.Facts) { f.Next.Inbound.NoListener = "none" }, "g2"},
		"is never ready":    {func(f *lifecycle.Facts) { f.Now = f.Now.Add(readyTimeout) }, "g2"},
		"the plane is away": {func(f *lifecycle.Facts) { f.Now, f.Connected = f.Now.Add(readyTimeout), false }, ""},
		"the disk is full":  {func(f *lifecycle.Facts) { f.DiskProblem = "full" }, ""},
		"the edit is gone":  {func(f *lifecycle.Facts) { f.Offer = explicit("1") }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			h := withEnvoy(t)
			h.permitSwap("2")
			test.fail(&h.f)
			h.step(0)
			h.expect(lifecycle.Running, onboardingv1.HealthServing, "1")
			h.expectDrains("2")
			if h.Sidecars.Swap != nil || h.Sidecars.Rejected != test.rejected || h.SwapProblem == "" {
				t.Errorf("the host has %+v, and says %q", h.Sidecars, h.SwapProblem)
			}
		})
	}
}

func TestFourthSidecarWaitsAndAnUndoEndsTheOldest(t *testing.T) {
	h := withEnvoy(t)
	h.swapTo("2")
	h.permitSwap("3")
	h.takeOver()
	h.permitSwap("4")
	if h.Sidecars.Swap != nil || h.Staged != "" || h.SwapWarning() == "" {
		t.Fatalf("the host has %+v, with %q staged", h.Sidecars, h.Staged)
	}
	h.expectDrains("1 2")
	h.f.Offer, h.f.Permit = explicit("3"), permit("3")
	h.crash()
	h.expectDrains("1! 2")
	h.f.Drains[0].Ended = true
	h.step(0)
	h.takeOver()
	h.expect(lifecycle.Running, onboardingv1.HealthServing, "2")
	h.expectDrains("2 3")
	if h.Sidecars.Rejected != "g3" || h.Sidecars.Active.Slot() != 3 {
		t.Errorf("the host has %+v", h.Sidecars)
	}
}

func TestWhatCannotOverlapIsWithdrawnOnlyWithinTheBudget(t *testing.T) {
	for reason, change := range map[string]func(*lifecycle.Facts){
		"the identity changes": func(f *lifecycle.Facts) { f.Offer.Sidecar.ServiceAccount = "other" },
		"the mode changes":     func(f *lifecycle.Facts) { f.Offer.Sidecar.Mode = onboardingv1.Mode_MODE_TRANSPARENT },
		"too little memory":    func(f *lifecycle.Facts) { f.Room.Problem = "too little memory" },
	} {
		t.Run(reason, func(t *testing.T) {
			h := withEnvoy(t)
			h.f.Offer, h.f.Permit = explicit("2"), permit("2")
			change(&h.f)
			h.f.Permit.OverlapOnly = true
			h.step(0)
			h.expect(lifecycle.Running, onboardingv1.HealthServing, "1")
			if told := h.SidecarState(h.f); told.GetOverlaps() || told.GetWithdrawalReason() != reason {
				t.Errorf("the plane is told %v", told)
			}
			h.f.Permit.OverlapOnly = false
			h.step(0)
			h.expect(lifecycle.Withdrawing, onboardingv1.HealthSwitching, "1")
			if !strings.Contains(h.Health.GetMessage(), reason) {
				t.Errorf("the host says %v", h.Health)
			}
		})
	}
}

func TestListenerThatCannotBeSharedLeadsToAWithdrawal(t *testing.T) {
	h := withEnvoy(t)
	h.permitSwap("2")
	h.f.Next.Readiness = &bootfiles.Readiness{Rejected: "cannot bind '0.0.0.0:15006': Address already in use"}
	h.step(0)
	h.drain()
	h.expect(lifecycle.Running, onboardingv1.HealthStarting, "2")
	h.expectDrains("")
}

func TestRestartThatAnOperatorAsksForTakesATurn(t *testing.T) {
	h := withEnvoy(t)
	h.f.Restart++
	h.step(0)
	if h.OwnChange == "" || h.Sidecars.Swap != nil {
		t.Fatalf("the host asks for %q, and has %+v", h.OwnChange, h.Sidecars)
	}
	h.f.Permit = &onboardingv1.Permit{OwnChange: h.OwnChange, Soak: durationpb.New(soak), ReadyTimeout: durationpb.New(readyTimeout)}
	h.step(0)
	h.takeOver()
	h.step(soak)
	if h.OwnChange != "" || h.Replacing(h.f) {
		t.Errorf("the host still asks for %q", h.OwnChange)
	}
}

func TestRestartedAgentEndsWithOneSidecar(t *testing.T) {
	h := withEnvoy(t)
	h.swapTo("2")
	h.permitSwap("3")
	stored := h.Sidecars

	h.Machine = lifecycle.New(stored, nil, h.f.Now)
	if now := h.Sidecars; len(now.Running()) != 1 || now.Active.Slot() != 0 || now.Active.Version != "2" {
		t.Errorf("after a power cut the host has %+v", now)
	}
	h.Machine = lifecycle.New(stored, []uint8{0, 1, 2}, h.f.Now)
	h.takeOver()
	h.expectDrains("1 2")

	t.Log("a sidecar that the state does not name drains too")
	stored.Swap = nil
	h.Machine, h.f.Permit = lifecycle.New(stored, []uint8{0, 1, 2}, h.f.Now), nil
	h.step(0)
	if len(h.Sidecars.Draining) != 2 || h.Sidecars.Draining[1].Sidecar.Place != (state.Place{Slot: 2, StatusPort: 102, AdminPort: 103}) {
		t.Errorf("the host has %+v", h.Sidecars)
	}
}

func TestStopWaitsForRequestsUpToTheLimit(t *testing.T) {
	h := withEnvoy(t)
	h.f.Exit, h.f.InFlight = "stopping", true
	h.step(0)
	h.drain()
	h.step(onboardingv1.DefaultDrainLimit - 1)
	h.expect(lifecycle.Withdrawing, onboardingv1.HealthLeaving, "1")
	h.step(1)
	h.expect(lifecycle.Draining, onboardingv1.HealthLeaving, "1")
}

func TestAddressThatIsGoneIsNotDrained(t *testing.T) {
	h := withEnvoy(t)
	h.f.Offer, h.f.LostAddresses = explicit("1"), []string{"10.0.0.1"}
	h.f.Offer.Sidecar.Address = "10.0.0.2"
	h.step(0)
	h.expect(lifecycle.Running, onboardingv1.HealthSwitching, "1")
	h.takeOver()
	h.expect(lifecycle.Running, onboardingv1.HealthServing, "1")
	h.expectDrains("1!")

	t.Log("nor does a host that cannot overlap wait for its callers")
	h = withEnvoy(t)
	h.f.Offer, h.f.LostAddresses, h.f.Room.Problem, h.f.InFlight = explicit("1"), []string{"10.0.0.1"}, "no room", true
	h.f.Offer.Sidecar.Address = "10.0.0.2"
	h.step(0)
	h.f.Withdrawn = true
	h.step(0)
	h.expect(lifecycle.Draining, onboardingv1.HealthSwitching, "1")
}

func TestUndoKeepsTheAddressThatTheHostMovedTo(t *testing.T) {
	h := withEnvoy(t)
	h.permitSwap("2")
	h.takeOver()
	h.f.Drains[0].Ended, h.f.LostAddresses = true, []string{"10.0.0.1"}
	h.f.Offer = explicit("2")
	h.f.Offer.Sidecar.Address = "10.0.0.2"
	h.step(0)
	h.takeOver()
	h.crash()
	h.takeOver()
	h.expect(lifecycle.Running, onboardingv1.HealthServing, "1")
	if h.Sidecars.Active.Sidecar().GetAddress() != "10.0.0.2" || h.Replacing(h.f) {
		t.Errorf("the host has %+v", h.Sidecars.Active)
	}
}

func TestUndoThatNeverGetsReadyBesideTheOldSidecarIsMadeAlone(t *testing.T) {
	h := withEnvoy(t)
	h.permitSwap("2")
	h.takeOver()
	h.crash()
	h.f.Connected = false
	h.step(2 * readyTimeout)
	if h.Sidecars.Swap == nil {
		t.Fatal("the host gave up while the plane was away")
	}
	h.f.Connected = true
	h.step(readyTimeout)
	h.drain()
	h.expect(lifecycle.Running, onboardingv1.HealthStarting, "1")
}

func TestOwnChangeOverlapsWhileAGenerationThatCannotIsStaged(t *testing.T) {
	h := withEnvoy(t)
	h.f.Offer, h.f.Restart, h.f.Room.Unknown = explicit("2"), 1, true
	h.f.Offer.Sidecar.ServiceAccount = "other"
	h.step(0)
	if !h.WantsRoom {
		t.Error("the host does not measure its room")
	}
}

func TestTakeoverThatCouldNotBeStoredIsMadeAgain(t *testing.T) {
	h := withEnvoy(t)
	h.permitSwap("2")
	h.Machine, h.f.DiskProblem = lifecycle.New(h.Sidecars, []uint8{0, 1}, h.f.Now), "full"
	h.step(0)
	h.takeOver()
	h.expectDrains("1")
}
