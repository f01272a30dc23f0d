package agent

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/link"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/identity"
	"mesh.internal/onboarding/sidecar/systemd"
)

// checks says how far the host has got.
func (s *session) checks() check.List {
	list := check.NewList()
	if blocked := s.Blocked; blocked != nil {
		list.Set(blocked.Name, blocked.State, blocked.Message, blocked.Fix)
		return list
	}
	list.Set(check.Config, check.OK, "group "+s.Settings.Onboarding.Group.String(), "")
	if s.reloadErr != nil {
		list.Set(check.Config, check.Broken, s.reloadErr.Error(), "")
	}
	list.Set(check.Host, check.OK, "", "")
	if err := s.host.addressProblem(); err != nil {
		list.Set(check.Host, check.Broken, err.Error(), "")
	} else if s.saveErr != nil {
		list.Set(check.Host, check.Broken, s.saveErr.Error(), "free some space on that disk, or make it writable; the agent keeps retrying")
	}
	s.checkJoin(list)
	if s.checkBoot(list) && !s.out() {
		s.checkSidecar(list)
	}
	s.checkEntry(list)
	return list
}

func (s *session) checkJoin(list check.List) {
	p, h := &s.plane, &s.host
	vouchedBy := string(h.source.Kind())
	if s.byToken() {
		vouchedBy = "join token"
	}
	if p.connected || p.failure != nil {
		s.Route().Diagnose(list, p.skew, p.failure)
	}
	switch {
	case p.connected && s.Identity.Enrolment != nil:
		list.Set(check.Identity, check.OK, vouchedBy, "")
		list.Set(check.Admission, check.OK, "enrolled as "+s.Identity.Enrolment.Host, "")
	case p.failure != nil:
	case h.described == nil && h.describeErr != nil:
		list.Set(check.Identity, check.Broken, h.describeErr.Error(), "")
	case h.described != nil && !h.inService && h.source.Kind() == identity.KindAWS:
		list.Set(check.Identity, check.Waiting, "waiting for the cloud to put this instance in service", "")
	default:
		list.Set(check.TCP, check.Waiting, "connecting to the plane at "+s.Settings.Onboarding.Endpoint.Address(), "")
	}
}

// checkBoot reports whether the host has a sidecar to run.
func (s *session) checkBoot(list check.List) bool {
	p, config := &s.plane, s.machine.Config(s.facts)
	switch standing := p.standing.GetHealth(); {
	case config != nil:
		list.Set(check.BootConfig, check.OK, modeName(config.GetSidecar().GetMode())+" mode, revision "+config.GetSidecar().GetRevision(), "")
	case p.offerErr != nil:
		list.Set(check.BootConfig, check.Broken, "the boot config cannot be used: "+p.offerErr.Error(), "")
	case standing.GetReason() == "NoBootConfig":
		list.Set(check.BootConfig, check.Broken, standing.GetMessage(), "")
	case p.connected:
		list.Set(check.BootConfig, check.Waiting, "waiting for the boot config", "")
	}
	switch fitness := s.machine.Fitness(s.facts); {
	case fitness.GetReason() == lifecycle.InstallFailed:
		list.Set(check.SidecarBinary, check.Broken, fitness.GetMessage(), "")
	case fitness.GetReason() == lifecycle.Installing:
		list.Set(check.SidecarBinary, check.Waiting, fitness.GetMessage(), "")
	case s.boot.Active != nil:
		list.Set(check.SidecarBinary, check.OK, "version "+s.boot.Active.Version, "")
		return true
	}
	return false
}

func (s *session) checkSidecar(list check.List) {
	run, fitness, settings := s.facts.Run, s.machine.Fitness(s.facts), s.boot.Active.Sidecar()
	logs := "read the sidecar's output"
	if s.Systemd {
		logs = "read `journalctl -u " + systemd.SidecarUnit + "`"
	}
	// A step that is not done is broken once the sidecar has had its time.
	pending := check.Waiting
	if fitness.GetReason() == lifecycle.SidecarNotReady {
		pending = check.Broken
	}
	switch {
	case run.Process.Failure != nil:
		list.Set(check.Sidecar, check.Broken, run.Process.Failure.Error(), logs+"; the agent keeps restarting it")
	case run.Process.PID == 0 && s.sidecar.prepared && !s.hasCredential():
		list.Set(check.Sidecar, check.Waiting, "the sidecar's token and certificate have expired; waiting for the plane to send a token", "")
	case run.Process.PID == 0 || run.Readiness == nil:
		list.Set(check.Sidecar, check.Waiting, "starting the sidecar", "")
	default:
		list.Set(check.Sidecar, check.OK, "running", "")
		certified := run.Readiness.ExpiresAt.After(time.Now())
		if err := s.sidecar.tunnelErr; err != nil && (run.Ready() || pending == check.Broken) {
			failure, _ := errors.AsType[*link.Failure](err)
			list.Set(check.Istiod, check.Broken, err.Error(), cmp.Or(failure, &link.Failure{}).Fix)
		} else if certified {
			list.Set(check.Istiod, check.OK, cmp.Or(settings.GetIstiodAddress(), "through the tunnel"), "")
		}
		if !certified {
			list.Set(check.Certificate, pending, run.Readiness.Problem, logs+", which has istiod's answer")
			break
		}
		list.Set(check.Certificate, check.OK, "valid until "+run.Readiness.ExpiresAt.UTC().Format(time.RFC3339), "")
		if !run.Ready() {
			list.Set(check.Sidecar, pending, run.Readiness.Problem, logs)
		}
	}
	switch rules := s.facts.Capture; {
	case settings.GetMode() != onboardingv1.Mode_MODE_TRANSPARENT:
	case rules != nil && rules.Problem != "":
		list.Set(check.Capture, check.Broken, rules.Problem, "")
	case rules != nil && rules.Outbound:
		list.Set(check.Capture, check.OK, "inbound and outbound", "")
	default:
		list.Set(check.Capture, check.Waiting, "putting the capture rules in place", "")
	}
	switch {
	case run.Probe != nil && run.Probe.Passing && s.boot.Active.Config.GetProbe() == nil:
		list.Set(check.Probe, check.Skipped, "the group has none", "")
	case run.Probe != nil && run.Probe.Passing:
		list.Set(check.Probe, check.OK, "passing", "")
	case run.Probe != nil:
		list.Set(check.Probe, check.Broken, run.Probe.Message, "start or mend the application, or correct the group's probe")
	case run.WasReady:
		list.Set(check.Probe, check.Waiting, "waiting for the application's probe", "")
	}
}

func (s *session) checkEntry(list check.List) {
	own, standing := s.machine.Health, s.plane.standing.GetHealth()
	switch {
	case own.GetReason() == lifecycle.Cordoned:
		list.Set(check.EntryHealth, check.Broken, own.GetMessage(), "run `onboarding-agent uncordon --holder "+s.cordons[0]+"`")
	case own.GetReason() == lifecycle.Switching, own.GetReason() == lifecycle.Leaving:
		list.Set(check.EntryHealth, check.Waiting, own.GetMessage(), "")
	case !s.plane.connected:
	case s.serving():
		list.Set(check.EntryHealth, check.OK, "healthy", "")
	case objects(standing):
		list.Set(check.EntryHealth, check.Broken, standing.GetMessage(), "")
	case own.GetHealthy():
		list.Set(check.EntryHealth, check.Waiting, "waiting for the plane to publish the host's health", "")
	}
}

// objects reports whether a verdict is the plane's own, and not an echo of the host's.
func objects(standing *onboardingv1.Health) bool {
	switch standing.GetReason() {
	case "", lifecycle.Serving, lifecycle.Starting, lifecycle.Installing, lifecycle.AwaitingProbe, lifecycle.Switching, lifecycle.Leaving, "Left",
		lifecycle.InstallFailed, lifecycle.CaptureFailed, lifecycle.SidecarDown, lifecycle.SidecarNotReady, lifecycle.ProbeFailed:
		return false
	}
	return !strings.HasPrefix(standing.GetMessage(), lifecycle.CordonedBy)
}
