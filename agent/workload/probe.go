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

const probeTask, newProbeTask = "probe", "new-probe"

// probeState is what the application has answered since the present sidecar was started.
type probeState struct {
	verdict    *probe.Verdict
	wasPassing bool
	// newVerdict is that of a probe that the group has changed to, which decides nothing yet.
	newVerdict *probe.Verdict
}

func (p probeState) passing() bool { return p.verdict != nil && p.verdict.Passing }

// probeTarget returns where the probe goes. The address is not valid if it names a host, runs a command, or goes to localhost.
func (w *Workload) probeTarget(spec *onboardingv1.Probe) inbound.Target {
	path := w.path()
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
	wasPassing := w.Adopted() && (standing == nil || standing.GetHealth().GetHealthy())
	if p.verdict != nil {
		wasPassing = p.verdict.Passing
	}
	w.runProbe(probeTask, active.Config.GetProbe(), wasPassing, func(verdict probe.Verdict) {
		p.verdict, p.wasPassing = &verdict, p.wasPassing || verdict.Passing || wasPassing
	})
}

// keepNewProbe tries the probe that the group has changed to, beside the one in use.
func (w *Workload) keepNewProbe() {
	if tried := w.machine.NewProbe; tried != nil && w.WasReady() && w.boot.Active != nil {
		w.runProbe(newProbeTask, tried.Spec, false, func(verdict probe.Verdict) { w.probe.newVerdict = &verdict })
	}
}

func (w *Workload) runProbe(name string, spec *onboardingv1.Probe, wasPassing bool, take func(probe.Verdict)) {
	target := w.probeTarget(spec)
	options := probe.Options{AllowExec: w.options.Settings.Probe.AllowExec, Target: target.At,
		Dialer: dialerFor(target), Network: w.network, WasPassing: wasPassing}
	w.tasks.Keep(name, fmt.Sprint(w.machine.Run, spec, target), func(ctx context.Context, post task.Post) {
		report := func(verdict probe.Verdict) { post(func() { take(verdict) }) }
		var err error
		if options.Account, err = account.Lookup(account.ProbeOf(w.options.Name)); err != nil {
			report(probe.Verdict{Message: err.Error()})
			return
		}
		probe.Run(ctx, spec, options, report)
	})
}
