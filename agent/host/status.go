package host

import (
	"cmp"
	"fmt"
	"slices"

	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/link"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// Status returns what is known of the host now.
func (h *Host) Status() control.Status {
	var all []control.Status
	for _, m := range h.members {
		all = append(all, m.status())
	}
	status := all[0]
	if len(h.setup.Workloads) > 0 {
		status = control.Sum(all, texts(h.reloadErr))
	}
	status.Update = h.updateStatus()
	return status
}

func texts(errs ...error) (messages []string) {
	for _, err := range errs {
		if err != nil {
			messages = append(messages, err.Error())
		}
	}
	return messages
}

func (m *member) status() control.Status {
	l, onboarding := &m.link, m.setup.Settings.Onboarding
	status := control.Status{
		AgentVersion: m.host.options.Version, Workload: m.describeWorkload(), Serving: m.serving(), Warnings: m.warnings(), Checks: m.checks(),
		Link: control.Link{Connected: l.connected, Failures: l.failures, ClockSkewSeconds: l.skew.Round(100e6).Seconds()},
	}
	m.workload.Describe(&status)
	status.Cordoned = l.reports.Standing.GetHealth().GetReason() == onboardingv1.HealthCordoned
	status.SidecarReady = status.SidecarReady && !m.names.awaited
	if m.setup.Blocked == nil {
		status.Group, status.Link.Endpoint = onboarding.Group.String(), onboarding.Endpoint.Address()
	}
	if enrollment := m.enrollment; enrollment != nil {
		status.Host, status.Group = enrollment.Host, enrollment.Group.String()
	}
	if l.connected {
		status.Link.Replica = l.replica
	} else if l.failure != nil {
		status.Link.Reason, status.Link.Error = string(l.failure.Reason), l.failure.Message
	}
	switch cause, _ := status.Checks.Cause(); {
	case status.Serving:
		status.Verdict = "serving"
	case m.exitReason() != "" && m.exitReason() != l.barred:
		status.Verdict, status.Check = m.exitReason(), check.EntryHealth
	default:
		status.Verdict, status.Fix, status.Check = cmp.Or(cause.Message, "starting"), cause.Fix, cause.Name
	}
	return status
}

// serving reports whether the host is fit, and its entry healthy as far as the host can know.
func (m *member) serving() bool {
	l := &m.link
	switch {
	case m.setup.Blocked != nil || !m.workload.Healthy() || l.failure != nil && !l.failure.Transient():
		return false
	case l.reports.Standing == nil:
		return l.failure != nil
	}
	return l.reports.Standing.GetHealth().GetHealthy()
}

func (m *member) warnings() []string {
	l := &m.link
	warnings := slices.Concat(l.reports.Standing.GetWarnings(), m.workload.Warnings(), m.names.warnings, m.addressWarnings(), m.networkWarnings(),
		texts(m.configProblem(), m.diskProblem(), m.names.err, m.names.removeErr))
	if err := m.host.machine.describeErr; err != nil && m.host.machine.described != nil {
		warnings = append(warnings, err.Error())
	}
	for _, failure := range []*link.Failure{l.failure, link.Skewed(l.skew)} {
		if failure != nil && m.serving() {
			warnings = append(warnings, failure.Message)
		}
	}
	if path, found := m.dir.BootSetAside(); found {
		warnings = append(warnings, fmt.Sprintf("the stored boot config was damaged, and is kept as %s; delete that file to end this warning", path))
	}
	if m.exit.deregisterUnconfirmed {
		warnings = append(warnings, "the plane was not told that the host has left; once `onboarding-plane hosts` shows it as absent, remove its enrollment with "+
			"`onboarding-plane forget`; if this machine is a copy of another, the enrollment is that one's and must stay")
	}
	// The JSON has a list even when it is empty.
	return append([]string{}, warnings...)
}
