package lifecycle

import (
	"cmp"
	"strings"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// startGrace is how long a new sidecar may be unready before that counts as a fault.
const startGrace = 10 * time.Second

// The reasons for a host's health, as they appear on its registration.
const (
	Serving         = "Serving"
	Starting        = "Starting"
	Installing      = "Installing"
	AwaitingProbe   = "AwaitingProbe"
	Switching       = "Switching"
	Leaving         = "Leaving"
	Cordoned        = "Cordoned"
	InstallFailed   = "InstallFailed"
	CaptureFailed   = "CaptureFailed"
	SidecarDown     = "SidecarDown"
	SidecarNotReady = "SidecarNotReady"
	ProbeFailed     = "ProbeFailed"
	// Envoy does not listen where requests arrive, or the application not where Envoy sends them.
	NoInboundListener      = "NoInboundListener"
	ApplicationUnreachable = "ApplicationUnreachable"
)

// CordonedBy opens the message of a cordon that was set on the host.
const CordonedBy = "the host is cordoned by "

func unhealthy(reason, message string) *onboardingv1.Health {
	return &onboardingv1.Health{Reason: reason, Message: message}
}

func (m *Machine) health(f Facts) *onboardingv1.Health {
	switch {
	case f.Exit != "":
		return unhealthy(Leaving, f.Exit)
	case len(f.Cordons) > 0:
		return unhealthy(Cordoned, CordonedBy+strings.Join(f.Cordons, ", "))
	case m.Phase == Withdrawing || m.Phase == Draining:
		return unhealthy(Switching, cmp.Or(m.trial.failure, "the sidecar is being restarted with new settings"))
	}
	health := m.Fitness(f)
	undecided := health.GetReason() == Starting && (f.Run.Readiness == nil || f.Run.Ready()) ||
		health.GetReason() == Installing || health.GetReason() == AwaitingProbe && (f.Run.Probe == nil || f.Run.Inbound.Pending)
	if m.adopted && undecided {
		return nil
	}
	return health
}

// Fitness says whether the sidecar and the application could take traffic.
func (m *Machine) Fitness(f Facts) *onboardingv1.Health {
	run, active := f.Run, m.Sidecars.Active
	own, _ := f.binary(active.Sidecar().GetPackage())
	switch {
	case active == nil && f.Offer == nil:
		return unhealthy(Starting, "waiting for the boot config")
	case active == nil && m.Problem(f) != "":
		return unhealthy(InstallFailed, m.Problem(f))
	case active == nil:
		return unhealthy(Installing, strings.TrimSpace("installing sidecar "+f.Offer.GetSidecar().GetPackage().GetVersion()))
	case own.Problem != "" && run.Process.PID == 0:
		return unhealthy(InstallFailed, own.Problem)
	case run.Process.Failure != nil:
		return unhealthy(SidecarDown, f.withDisk(run.Process.Failure.Error()))
	case m.transparent() && f.Capture != nil && f.Capture.Problem != "":
		return unhealthy(CaptureFailed, f.Capture.Problem)
	case run.Inbound.NoListener != "":
		return unhealthy(NoInboundListener, run.Inbound.NoListener)
	case !run.Ready():
		return m.unready(f)
	case !m.captured(f):
		return unhealthy(Starting, "putting the capture rules in place")
	case run.Probe == nil || run.Inbound.Pending:
		return unhealthy(AwaitingProbe, "waiting for the application's probe")
	case run.Inbound.Unreachable != "":
		return unhealthy(ApplicationUnreachable, run.Inbound.Unreachable)
	case run.passing():
		return &onboardingv1.Health{Healthy: true, Reason: Serving}
	case run.WasPassing || run.Probe.Overdue:
		return unhealthy(ProbeFailed, run.Probe.Message)
	}
	return unhealthy(AwaitingProbe, run.Probe.Message)
}

func (m *Machine) unready(f Facts) *onboardingv1.Health {
	run := f.Run
	switch {
	case run.Process.PID == 0 || run.Readiness == nil:
		return unhealthy(Starting, "starting the sidecar")
	case run.WasReady && run.Crashes == 0, m.passed(f, run.Process.Started, startGrace):
		return unhealthy(SidecarNotReady, f.withDisk(run.Readiness.Problem))
	}
	return unhealthy(Starting, run.Readiness.Problem)
}

// withDisk puts a bad disk first, since a sidecar's own words for one mislead.
func (f Facts) withDisk(problem string) string {
	if f.DiskProblem == "" {
		return problem
	}
	return f.DiskProblem + ", and " + problem
}

func (m *Machine) transparent() bool {
	return m.Sidecars.Active.Sidecar().GetMode() == onboardingv1.Mode_MODE_TRANSPARENT
}

// captured reports whether the host has all the rules that its mode needs.
func (m *Machine) captured(f Facts) bool {
	return !m.transparent() || f.Capture != nil && f.Capture.Outbound && f.Capture.Problem == ""
}
