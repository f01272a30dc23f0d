package lifecycle_test

import (
	"strings"
	"testing"
	"time"

	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/probe"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/bootfiles"
	"mesh.internal/onboarding/sidecar/runner"
)

func TestPassingProbeIsNotEnoughToServe(t *testing.T) {
	for reason, inbound := range map[string]lifecycle.Inbound{
		onboardingv1.HealthNoInboundListener: {NoListener: "no listener"}, onboardingv1.HealthApplicationUnreachable: {Unreachable: "elsewhere"}, onboardingv1.HealthAwaitingProbe: {Pending: true},
	} {
		h := serving(t)
		h.f.Run.Inbound = inbound
		h.step(0)
		h.expect(lifecycle.Running, reason, "1")

		h = onTrial(t)
		h.f.Run.Inbound = inbound
		h.becomeWell()
		h.step(readyTimeout)
		h.drain()
		h.expect(lifecycle.Running, onboardingv1.HealthStarting, "1")
	}
}

func TestProbeThatNeverPassedFailsOnceItIsOverdue(t *testing.T) {
	h := serving(t)
	for overdue, reason := range map[bool]string{false: onboardingv1.HealthAwaitingProbe, true: onboardingv1.HealthProbeFailed} {
		h.f.Run.WasPassing, h.f.Run.Probe = false, &probe.Verdict{Overdue: overdue}
		h.step(0)
		h.expect(lifecycle.Running, reason, "1")
	}
}

func TestBadDiskIsNamedWhenTheSidecarFails(t *testing.T) {
	h := serving(t)
	h.f.DiskProblem = "no space left"
	h.step(0)
	h.expect(lifecycle.Running, onboardingv1.HealthServing, "1")
	h.crash()
	if !strings.HasPrefix(h.Health.GetMessage(), "no space left") {
		t.Errorf("the health is %v", h.Health)
	}
}

func TestStuckSidecarIsRestartedWithBackoff(t *testing.T) {
	h := serving(t)
	expectKillAfter := func(wait time.Duration) {
		t.Helper()
		pid := h.f.Run.Process.PID + 1
		h.f.Run.Process, h.f.Run.Readiness = runner.Process{PID: pid, Started: h.f.Now}, &bootfiles.Readiness{Hung: true}
		h.step(0)
		h.step(wait - 1)
		if h.Kill != 0 || !h.Wake.Equal(h.f.Now.Add(1)) {
			t.Fatalf("before %s, Kill is %d and the machine wakes in %s", wait, h.Kill, h.Wake.Sub(h.f.Now))
		}
		h.step(1)
		if h.Kill != pid {
			t.Fatalf("after %s, Kill is %d", wait, h.Kill)
		}
	}
	for _, seconds := range []int{10, 20, 40, 80, 160, 300, 300} {
		expectKillAfter(time.Duration(seconds) * time.Second)
	}
	h.becomeWell()
	h.step(time.Hour)
	expectKillAfter(10 * time.Second)
}

func TestOnlyWhatARestartMayCureIsRestarted(t *testing.T) {
	for name, c := range map[string]struct {
		readiness     bootfiles.Readiness
		inbound       lifecycle.Inbound
		optedIn, want bool
	}{
		"a hang, on any host":        {readiness: bootfiles.Readiness{Hung: true}, want: true},
		"a first rejection":          {readiness: bootfiles.Readiness{Rejected: "cannot bind"}, optedIn: true, want: true},
		"the same on an older host":  {readiness: bootfiles.Readiness{Rejected: "cannot bind"}},
		"a rejection once ready":     {readiness: bootfiles.Readiness{Ready: true, Rejected: "bad Lua"}, optedIn: true},
		"a missing Sidecar resource": {readiness: bootfiles.Readiness{Rejected: "cannot bind"}, inbound: lifecycle.Inbound{NoListener: "none"}, optedIn: true},
		"istiod out of reach":        {readiness: bootfiles.Readiness{Problem: "no certificate"}, optedIn: true},
	} {
		h := serving(t)
		h.f.Run.Readiness, h.f.Run.Inbound, h.f.RestartRejecting = &c.readiness, c.inbound, c.optedIn
		h.step(0)
		h.step(time.Hour)
		if (h.Kill != 0) != c.want {
			t.Errorf("%s: Kill is %d", name, h.Kill)
		}
	}
}
