package lifecycle

import (
	"cmp"
	"strings"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// startGrace is how long a new sidecar may be unready before that counts as a fault.
const startGrace = 10 * time.Second

// CordonedBy opens the message of a cordon that was set on the host.
const CordonedBy = "the host is cordoned by "

func unhealthy(reason, message string) *onboardingv1.Health {
	return &onboardingv1.Health{Reason: reason, Message: message}
}

func (m *Machine) health(f Facts) *onboardingv1.Health {
	switch {
	case f.Exit != "":
		return unhealthy(onboardingv1.HealthLeaving, f.Exit+m.awaited(f))
	case len(f.Cordons) > 0:
		return unhealthy(onboardingv1.HealthCordoned, CordonedBy+strings.Join(f.Cordons, ", "))
	case m.Phase == Withdrawing || m.Phase == Draining:
		return unhealthy(onboardingv1.HealthSwitching, cmp.Or(m.trial.failure, m.restartReason())+m.awaited(f))
	// In transparent mode the old sidecar takes requests at any address.
	case m.Sidecars.Swap != nil && !m.transparent() && f.lostAddressOf(m.Sidecars.Active):
		return unhealthy(onboardingv1.HealthSwitching, "a sidecar is starting at the host's new address")
	}
	health := m.Fitness(f)
	undecided := health.GetReason() == onboardingv1.HealthStarting && (f.Run.Readiness == nil || f.Run.Ready()) ||
		health.GetReason() == onboardingv1.HealthInstalling ||
		health.GetReason() == onboardingv1.HealthAwaitingProbe && (f.Run.Probe == nil || f.Run.Inbound.Pending)
	if m.adopted && undecided {
		return nil
	}
	return health
}

func (m *Machine) restartReason() string {
	if m.swap.withdrawal == "" {
		return "the sidecar is being restarted with new settings"
	}
	return "the sidecar is being replaced, and is stopped first since " + m.swap.withdrawal
}

// awaited explains a withdrawal that lasts.
func (m *Machine) awaited(f Facts) string {
	if m.Phase != Withdrawing || m.hasCallers || !m.finishesRequests(f) || !m.passed(f, m.requestsSince(), time.Second) {
		return ""
	}
	return "; waiting for inbound requests to finish, until " + m.requestsSince().Add(m.Config(f.Offer).LongestDrain()).UTC().Format(time.RFC3339) + " at the latest"
}

// Fitness says whether the sidecar and the application could take traffic.
func (m *Machine) Fitness(f Facts) *onboardingv1.Health {
	run, active := f.Run, m.Sidecars.Active
	own, _ := f.binary(active.Sidecar().GetPackage())
	switch {
	case active == nil && f.Offer == nil:
		return unhealthy(onboardingv1.HealthStarting, "waiting for the boot config")
	case active == nil && m.Problem(f) != "":
		return unhealthy(onboardingv1.HealthInstallFailed, m.Problem(f))
	case active == nil:
		return unhealthy(onboardingv1.HealthInstalling, strings.TrimSpace("installing sidecar "+f.Offer.GetSidecar().GetPackage().GetVersion()))
	case own.Problem != "" && run.Process.PID == 0:
		return unhealthy(onboardingv1.HealthInstallFailed, own.Problem)
	case run.Inbound.Network != "":
		return unhealthy(onboardingv1.HealthNetworkFailed, run.Inbound.Network)
	case run.Process.Failure != nil:
		return unhealthy(onboardingv1.HealthSidecarDown, f.withDisk(run.Process.Failure.Error()))
	case m.transparent() && f.Capture != nil && f.Capture.Problem != "":
		return unhealthy(onboardingv1.HealthCaptureFailed, f.Capture.Problem)
	case run.Inbound.NoListener != "":
		return unhealthy(onboardingv1.HealthNoInboundListener, run.Inbound.NoListener)
	case !run.Ready():
		return m.unready(f)
	case !m.captured(f):
		return unhealthy(onboardingv1.HealthStarting, "putting the capture rules in place")
	case run.Probe == nil || run.Inbound.Pending:
		return unhealthy(onboardingv1.HealthAwaitingProbe, "waiting for the application's probe")
	case run.Inbound.Unreachable != "":
		return unhealthy(onboardingv1.HealthApplicationUnreachable, run.Inbound.Unreachable)
	case run.passing():
		return &onboardingv1.Health{Healthy: true, Reason: onboardingv1.HealthServing}
	case run.WasPassing || run.Probe.Overdue:
		return unhealthy(onboardingv1.HealthProbeFailed, run.Probe.Message)
	}
	return unhealthy(onboardingv1.HealthAwaitingProbe, run.Probe.Message)
}

func (m *Machine) unready(f Facts) *onboardingv1.Health {
	run := f.Run
	switch {
	case run.Process.PID == 0 || run.Readiness == nil:
		return unhealthy(onboardingv1.HealthStarting, "starting the sidecar")
	case run.WasReady && run.Crashes == 0, m.passed(f, run.Process.Started, startGrace):
		return unhealthy(onboardingv1.HealthSidecarNotReady, f.withDisk(run.Readiness.Problem))
	}
	return unhealthy(onboardingv1.HealthStarting, run.Readiness.Problem)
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
