package workload

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"mesh.internal/onboarding/agent/control"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/api/roots"
)

const rejection = "Envoy rejects new configuration, so it keeps the old: "

// Healthy reports whether the workload is fit for traffic, whatever the plane makes of that.
func (w *Workload) Healthy() bool { return w.machine.Health.GetHealthy() }

// Describe fills in the workload's part of the status.
func (w *Workload) Describe(status *control.Status) {
	m, now := w.machine, w.sidecar.State()
	status.Phase, status.OutOfRotation, status.SidecarReady = string(m.Phase), m.OutOfRotation(), w.running() && w.captured()
	status.Cordons = append([]string{}, w.cordons...)
	status.Sidecar = control.Sidecar{PID: now.Process.PID, Crashes: w.earlierCrashes + now.Crashes, OnTrial: w.boot.Trial != nil, MeshRoots: []string{}}
	if active := w.boot.Active; active != nil {
		settings, sidecar := active.Sidecar(), &status.Sidecar
		status.Address, sidecar.Version, sidecar.Mode = settings.GetAddress(), active.Version, modeName(settings.GetMode())
		sidecar.Revision, sidecar.Network, sidecar.Istiod = settings.GetRevision(),
			active.Config.Environment()["ISTIO_META_NETWORK"], settings.GetIstiodAddress()
		sidecar.MeshRoots = roots.Fingerprints(active.Config.GetMeshRoots())
		if w.hasEnvoy() {
			sidecar.AdminPort = active.Placed().AdminPort
		}
	}
	w.describeSwap(&status.Sidecar)
	status.Sidecar.LastExit = cmp.Or(now.LastExit, w.earlierExit)
	if now.Readiness != nil {
		status.Sidecar.CertificateExpiresAt, status.Sidecar.RejectedConfig = now.Readiness.ExpiresAt, now.Readiness.Rejected
	}
}

func (w *Workload) describeSwap(status *control.Sidecar) {
	m := w.machine
	status.Replacing, status.SwapNote, status.SwapProblem = m.Replacing(w.facts()), m.SwapWarning(), m.SwapProblem
	if next := w.boot.Next(); next != nil {
		status.Starting = next.Version
	}
	for _, drain := range w.boot.Draining {
		shown := control.Drain{Version: drain.Sidecar.Version, Until: m.DrainEnd(drain).UTC().Truncate(time.Second)}
		if now := w.slots[drain.Sidecar.Slot()].sidecar.State(); now.Counted {
			shown.Connections = &now.Connections
		}
		status.Draining = append(status.Draining, shown)
	}
}

func modeName(mode onboardingv1.Mode) string {
	return strings.ToLower(strings.TrimPrefix(mode.String(), "MODE_"))
}

// Warnings returns what an operator should know, though it takes no traffic away.
func (w *Workload) Warnings() []string {
	facts, now, warnings := w.facts(), w.sidecar.State(), slices.Concat(w.capture.warnings, w.inboundWarnings())
	if ready := facts.Run.Ready(); ready && now.Readiness.Rejected != "" {
		warnings = append(warnings, rejection+now.Readiness.Rejected)
	} else if !ready && w.capture.diverts && (now.Readiness != nil || !w.Adopted() || now.Process.Failure != nil) {
		warnings = append(warnings, "captured outbound calls are refused until the sidecar is ready; capture.includeUsers confines capture to the application's accounts")
	}
	for _, err := range []error{w.stopErr, now.LogErr, w.capture.removeErr, w.capture.demandsErr,
		now.FilesErr, w.swap.closeWarning, w.swap.statusPortErr, w.swap.adminPortErr, w.shareErr} {
		if err != nil {
			warnings = append(warnings, err.Error())
		}
	}
	switch config := w.Config(); {
	case len(config.GetRevocationList()) == 0:
	case w.options.Systemd && config.GetInjection() == nil:
		warnings = append(warnings, "the sidecar is from before the agent's upgrade, and does not see the mesh's revocation list until it is replaced")
	case !w.options.Systemd:
		warnings = append(warnings, "the sidecar does not see the mesh's revocation list, which only its systemd unit can put at the path that Istio fixes; use --runner systemd")
	}
	if w.offer.err != nil {
		warnings = append(warnings, "the last boot config was not taken: "+w.offer.err.Error())
	}
	if problem := w.machine.Problem(facts); problem != "" && w.boot.Active != nil {
		warnings = append(warnings, "the host has not made its group's last change: "+problem)
	}
	if problem := w.machine.ProbeProblem(facts); problem != "" {
		warnings = append(warnings, "the group's new probe fails, so the host keeps its old one until the new one passes: "+problem)
	}
	for _, warning := range []string{w.machine.OwnWarning(facts), w.machine.SwapWarning()} {
		if warning != "" {
			warnings = append(warnings, warning)
		}
	}
	return warnings
}

// Report fills in the workload's part of what the plane is told.
func (w *Workload) Report(report *onboardingv1.HostState) {
	report.Health, report.MeshRoots = w.machine.Health, roots.Fingerprints(w.Config().GetMeshRoots())
	report.Sidecar = w.machine.SidecarState(w.facts())
	report.Sidecar.Defaults, report.Sidecar.Hbone = w.Defaults(), w.confinesHBONE(w.Config())
	report.Sidecar.DrainingConnections = w.drainingConnections()
	if readiness := w.sidecar.State().Readiness; readiness != nil {
		report.CertificateRoot, report.Sidecar.RejectedConfig = readiness.Root, readiness.Rejected
	}
	for _, account := range slices.Sorted(maps.Keys(w.boot.Tokens)) {
		token := w.boot.Tokens[account]
		report.MeshTokens = append(report.MeshTokens,
			&onboardingv1.MeshToken{ServiceAccount: account, AccountUid: token.AccountUID, ExpiresAt: timestamppb.New(token.ExpiresAt)})
	}
}
