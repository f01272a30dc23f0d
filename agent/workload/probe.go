package workload

import (
	"context"
	"fmt"

	"mesh.internal/onboarding/agent/inbound"
	"mesh.internal/onboarding/agent/probe"
	"mesh.internal/onboarding/agent/task"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/account"
)

const probeTask = "probe"

// probeState is what the application has answered since the present sidecar was started.
type probeState struct {
	verdict    *probe.Verdict
	wasPassing bool
}

func (p probeState) passing() bool { return p.verdict != nil && p.verdict.Passing }

// probeTarget returns where the probe goes. The address is not valid if it names a host, runs a command, or goes to localhost.
func (w *Workload) probeTarget() inbound.Target {
	spec, path := w.boot.Active.Config.GetProbe(), w.path()
	port, ok := probe.Port(spec)
	switch {
	case !ok:
		return inbound.Target{}
	case w.Protective():
		return path.ProbeTarget(port)
	// In explicit mode the sidecar has the host's address, and the application is on loopback.
	case spec.GetTcp() != nil || path.Sidecar.GetMode() == onboardingv1.Mode_MODE_EXPLICIT:
		return inbound.Target{}
	}
	return inbound.Path{Address: path.Address}.ProbeTarget(port)
}

// probeVerdict returns the probe's verdict, with the better reason that the application's sockets may give.
func (w *Workload) probeVerdict() *probe.Verdict {
	verdict := w.probe.verdict
	if verdict == nil || verdict.Passing || w.inbound.misplaced == "" {
		return verdict
	}
	return &probe.Verdict{Message: w.inbound.misplaced, Overdue: verdict.Overdue}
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
	spec, target := active.Config.GetProbe(), w.probeTarget()
	options := probe.Options{AllowExec: w.options.Settings.Probe.AllowExec, Target: target.At, Dialer: dialerFor(target)}
	if p.verdict != nil {
		options.WasPassing = p.verdict.Passing
	} else if w.Adopted() {
		options.WasPassing = standing == nil || standing.GetHealth().GetHealthy()
	}
	w.tasks.Keep(probeTask, fmt.Sprint(w.machine.Run, spec, target), func(ctx context.Context, post task.Post) {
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
