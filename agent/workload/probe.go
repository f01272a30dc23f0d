package workload

import (
	"context"
	"fmt"

	"mesh.internal/onboarding/agent/probe"
	"mesh.internal/onboarding/agent/task"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/account"
	"mesh.internal/onboarding/sidecar/capture"
)

const probeTask = "probe"

// probeState is what the application has answered since the present sidecar was started.
type probeState struct {
	verdict    *probe.Verdict
	wasPassing bool
}

// keepProbe probes the application from the time that the sidecar is first ready.
func (w *Workload) keepProbe() {
	p, active, standing := &w.probe, w.boot.Active, w.host.Link.Standing
	// After a restart of the agent, the plane knows whether the probe was passing.
	awaitingPlane := w.Adopted() && !w.host.Link.Tried
	if !w.WasReady() || active == nil || awaitingPlane {
		w.tasks.End(probeTask)
		return
	}
	spec := active.Config.GetProbe()
	options := probe.Options{AllowExec: w.options.Settings.Probe.AllowExec, Dialer: capture.Dialer()}
	if p.verdict != nil {
		options.WasPassing = p.verdict.Passing
	} else if w.Adopted() {
		options.WasPassing = standing == nil || standing.GetHealth().GetHealthy()
	}
	// In explicit mode the sidecar has the host's address, and the application is on loopback.
	if settings := active.Sidecar(); settings.GetMode() != onboardingv1.Mode_MODE_EXPLICIT {
		if options.DefaultHost = settings.GetAddress(); active.Local.Address != "" {
			options.DefaultHost = active.Local.Address
		}
	}
	w.tasks.Keep(probeTask, fmt.Sprint(w.machine.Run, spec), func(ctx context.Context, post task.Post) {
		report := func(verdict probe.Verdict) {
			post(func() { p.verdict, p.wasPassing = &verdict, p.wasPassing || verdict.Passing || options.WasPassing })
		}
		var err error
		if options.Account, err = account.Lookup(account.Probe); err != nil {
			report(probe.Verdict{Message: err.Error()})
			return
		}
		probe.Run(ctx, spec, options, report)
	})
}
