package agent

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/link"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/api/roots"
)

func (s *session) status() control.Status {
	m, p, run := s.machine, &s.plane, s.facts.Run
	status := control.Status{
		Phase: string(m.Phase), AgentVersion: s.Version, Serving: s.serving(), OutOfRotation: m.OutOfRotation(),
		SidecarReady: run.Ready() && m.Phase == lifecycle.Running && (!s.network.capturing || s.facts.Capture != nil && *s.facts.Capture == lifecycle.Capture{Outbound: true}),
		Cordons:      append([]string{}, s.cordons...), Warnings: s.warnings(), Checks: s.checks(),
		Link:    control.Link{Connected: p.connected, Failures: p.failures, ClockSkewSeconds: p.skew.Round(100e6).Seconds()},
		Sidecar: control.Sidecar{PID: run.Process.PID, Crashes: s.sidecar.crashes, OnTrial: s.boot.Trial != nil, MeshRoots: []string{}},
	}
	if s.Blocked == nil {
		status.Group, status.Link.Endpoint = s.Settings.Onboarding.Group.String(), s.Settings.Onboarding.Endpoint.Address()
	}
	if enrolment := s.Identity.Enrolment; enrolment != nil {
		status.Host, status.Group = enrolment.Host, enrolment.Group.String()
	}
	if p.connected {
		status.Link.Replica = p.replica
	} else if p.failure != nil {
		status.Link.Reason, status.Link.Error = string(p.failure.Reason), p.failure.Message
	}
	if active := s.boot.Active; active != nil {
		settings, sidecar := active.Sidecar(), &status.Sidecar
		status.Address, sidecar.Version, sidecar.Mode = settings.GetAddress(), active.Version, modeName(settings.GetMode())
		sidecar.Revision, sidecar.Network, sidecar.Istiod = settings.GetRevision(), settings.GetEnvironment()["ISTIO_META_NETWORK"], settings.GetIstiodAddress()
		sidecar.MeshRoots = roots.Fingerprints(active.Config.GetMeshRoots())
	}
	if run.Readiness != nil {
		status.Sidecar.CertificateExpiresAt = run.Readiness.ExpiresAt
	}
	switch cause, _ := status.Checks.Cause(); {
	case status.Serving:
		status.Verdict = "serving"
	case s.exit() != "" && s.exit() != p.barred:
		status.Verdict, status.Check = s.exit(), check.EntryHealth
	default:
		status.Verdict, status.Fix, status.Check = cmp.Or(cause.Message, "starting"), cause.Fix, cause.Name
	}
	return status
}

func modeName(mode onboardingv1.Mode) string {
	return strings.ToLower(strings.TrimPrefix(mode.String(), "MODE_"))
}

// serving reports whether the host is fit, and its entry healthy as far as the host can know.
func (s *session) serving() bool {
	p := &s.plane
	switch {
	case s.Blocked != nil || !s.machine.Health.GetHealthy() || p.failure != nil && !p.failure.Passing():
		return false
	case p.standing == nil:
		return p.failure != nil
	}
	return p.standing.GetHealth().GetHealthy()
}

func (s *session) warnings() []string {
	p := &s.plane
	warnings := slices.Concat([]string{}, p.standing.GetWarnings(), s.network.warnings)
	for _, err := range []error{
		s.reloadErr, s.saveErr, s.sidecar.stopErr, s.sidecar.logErr, s.network.namesErr, s.network.removeErr,
		wrap("the last boot config was not taken", p.offerErr), wrap("cannot write the sidecar's files", s.sidecar.filesErr),
	} {
		if err != nil {
			warnings = append(warnings, err.Error())
		}
	}
	if err := s.host.describeErr; err != nil && s.host.described != nil {
		warnings = append(warnings, err.Error())
	}
	for _, failure := range []*link.Failure{p.failure, link.Skewed(p.skew)} {
		if failure != nil && s.serving() {
			warnings = append(warnings, failure.Message)
		}
	}
	if problem := s.machine.Problem(s.facts); problem != "" && s.boot.Active != nil {
		warnings = append(warnings, "the host has not made its group's last change: "+problem)
	}
	if path, found := s.Dir.BootSetAside(); found {
		warnings = append(warnings, fmt.Sprintf("the stored boot config was damaged, and is kept as %s; delete that file to end this warning", path))
	}
	if p.farewellLost {
		warnings = append(warnings, "the plane was not told that the host has left; remove its enrolment with `onboarding-plane forget`")
	}
	return append([]string{}, warnings...)
}
