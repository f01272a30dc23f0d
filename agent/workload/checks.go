package workload

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/link"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/systemd"
)

// Check fills in the steps from the boot config on. serving is the host's verdict, which rests on the link too.
func (w *Workload) Check(list check.List, serving bool) {
	if w.checkBoot(list) && !w.Stopped() {
		w.checkSidecar(list)
	}
	w.checkEntry(list, serving)
}

// checkBoot reports whether the workload has a sidecar to run.
func (w *Workload) checkBoot(list check.List) bool {
	config := w.Config()
	switch standing := w.host.Link.Standing.GetHealth(); {
	case standing.GetReason() == onboardingv1.HealthNoServiceAccount:
		list.Set(check.BootConfig, check.Broken, standing.GetMessage(), "")
	case config != nil:
		list.Set(check.BootConfig, check.OK, modeName(config.GetSidecar().GetMode())+" mode, revision "+config.GetSidecar().GetRevision(), "")
	case w.offer.err != nil:
		list.Set(check.BootConfig, check.Broken, "the boot config cannot be used: "+w.offer.err.Error(), "")
	case standing.GetReason() == onboardingv1.HealthNoBootConfig && strings.Contains(standing.GetMessage(), onboardingv1.StillFetching):
		list.Set(check.BootConfig, check.Waiting, standing.GetMessage(), "")
		return false
	case standing.GetReason() == onboardingv1.HealthNoBootConfig:
		list.Set(check.BootConfig, check.Broken, standing.GetMessage(), "")
	case w.host.Link.Connected:
		list.Set(check.BootConfig, check.Waiting, "waiting for the boot config", "")
	}
	switch fitness := w.machine.Fitness(w.facts()); {
	case fitness.GetReason() == onboardingv1.HealthInstallFailed:
		list.Set(check.SidecarBinary, check.Broken, fitness.GetMessage(), "")
	case fitness.GetReason() == onboardingv1.HealthInstalling:
		list.Set(check.SidecarBinary, check.Waiting, fitness.GetMessage(), "")
	case w.boot.Active != nil:
		list.Set(check.SidecarBinary, check.OK, "version "+w.boot.Active.Version, "")
		return true
	}
	return false
}

func (w *Workload) checkSidecar(list check.List) {
	run, fitness, settings := w.facts().Run, w.machine.Fitness(w.facts()), w.boot.Active.Sidecar()
	logs := "read the sidecar's output"
	if w.options.Systemd {
		logs = "read `journalctl -u " + systemd.SidecarUnitOf(w.options.Name) + "`"
	}
	// A step that is not done is broken once the sidecar has had its time.
	pending := check.Waiting
	if fitness.GetReason() == onboardingv1.HealthSidecarNotReady {
		pending = check.Broken
	}
	switch {
	case run.Process.Failure != nil:
		list.Set(check.Sidecar, check.Broken, run.Process.Failure.Error(), logs+"; the agent keeps restarting it")
	case run.Process.PID == 0 && run.Prepared && !w.hasCredential():
		list.Set(check.Sidecar, check.Waiting, "the sidecar's token and certificate have expired; waiting for the plane to send a token", "")
	case run.Process.PID == 0 || run.Readiness == nil:
		list.Set(check.Sidecar, check.Waiting, "starting the sidecar", "")
	default:
		list.Set(check.Sidecar, check.OK, "running", "")
		certified := run.Readiness.ExpiresAt.After(time.Now())
		if err := cmp.Or(w.activeSlot().tunnel.err, w.activeSlot().caTunnel.err); err != nil && (run.Ready() || pending == check.Broken) {
			failure, _ := errors.AsType[*link.Failure](err)
			list.Set(check.Istiod, check.Broken, err.Error(), cmp.Or(failure, &link.Failure{}).Fix)
		} else if certified {
			list.Set(check.Istiod, check.OK, cmp.Or(settings.GetIstiodAddress(), "through the tunnel"), "")
		}
		if !certified && run.Readiness.Hung {
			list.Set(check.Sidecar, check.Broken, run.Readiness.Problem, logs+"; the agent restarts it")
			break
		} else if !certified {
			list.Set(check.Certificate, pending, run.Readiness.Problem, logs+", which has the CA's answer")
			break
		}
		list.Set(check.Certificate, check.OK, "valid until "+run.Readiness.ExpiresAt.UTC().Format(time.RFC3339), "")
		switch rejected := run.Readiness.Rejected; {
		case run.Inbound.NoListener != "":
			list.Set(check.Sidecar, check.Broken, run.Inbound.NoListener, "")
		case !run.Ready():
			list.Set(check.Sidecar, pending, run.Readiness.Problem, logs)
		case rejected != "":
			list.Set(check.Sidecar, check.Broken, rejection+rejected,
				"correct the EnvoyFilter, Telemetry or other resource that it names; until then new policies may not apply")
		}
	}
	switch rules := w.capture.inForce; {
	case settings.GetMode() != onboardingv1.Mode_MODE_TRANSPARENT:
	case rules != nil && rules.Problem != "":
		list.Set(check.Capture, check.Broken, rules.Problem, "")
	case rules != nil && rules.Outbound:
		list.Set(check.Capture, check.OK, "inbound and outbound", "")
	default:
		list.Set(check.Capture, check.Waiting, "putting the capture rules in place", "")
	}
	switch {
	case run.Inbound.Unreachable != "":
		list.Set(check.Probe, check.Broken, run.Inbound.Unreachable, "")
	case run.Probe != nil && run.Probe.Passing && w.boot.Active.Config.GetProbe() == nil:
		list.Set(check.Probe, check.Skipped, "the group has none", "")
	case run.Probe != nil && run.Probe.Passing:
		list.Set(check.Probe, check.OK, "passing", "")
	case run.Probe != nil && w.inbound.misplaced != "":
		list.Set(check.Probe, check.Broken, run.Probe.Message, "")
	case run.Probe != nil:
		list.Set(check.Probe, check.Broken, run.Probe.Message, "start or mend the application, or correct the group's probe")
	case run.WasReady:
		list.Set(check.Probe, check.Waiting, "waiting for the application's probe", "")
	}
}

func (w *Workload) checkEntry(list check.List, serving bool) {
	own, standing := w.machine.Health, w.host.Link.Standing.GetHealth()
	switch {
	case own.GetReason() == onboardingv1.HealthCordoned:
		list.Set(check.EntryHealth, check.Broken, own.GetMessage(), "run `onboarding-agent uncordon"+control.Flag(w.options.Name)+" --holder "+w.cordons[0]+"`")
	case own.GetReason() == onboardingv1.HealthSwitching, own.GetReason() == onboardingv1.HealthLeaving:
		list.Set(check.EntryHealth, check.Waiting, own.GetMessage(), "")
	case !w.host.Link.Connected:
	case serving:
		list.Set(check.EntryHealth, check.OK, "healthy", "")
	case strings.Contains(standing.GetMessage(), onboardingv1.StillFetching):
	case objects(standing):
		list.Set(check.EntryHealth, check.Broken, standing.GetMessage(), "")
	case own.GetHealthy():
		list.Set(check.EntryHealth, check.Waiting, "waiting for the plane to publish the host's health", "")
	}
}

// objects reports whether a verdict is the plane's own, and not an echo of the host's.
func objects(standing *onboardingv1.Health) bool {
	switch standing.GetReason() {
	case "", onboardingv1.HealthServing, onboardingv1.HealthStarting, onboardingv1.HealthInstalling,
		onboardingv1.HealthAwaitingProbe, onboardingv1.HealthSwitching, onboardingv1.HealthLeaving, onboardingv1.HealthLeft,
		onboardingv1.HealthInstallFailed, onboardingv1.HealthCaptureFailed, onboardingv1.HealthSidecarDown,
		onboardingv1.HealthSidecarNotReady, onboardingv1.HealthProbeFailed,
		onboardingv1.HealthNoInboundListener, onboardingv1.HealthApplicationUnreachable, onboardingv1.HealthNetworkFailed:
		return false
	}
	return !strings.HasPrefix(standing.GetMessage(), lifecycle.CordonedBy)
}
