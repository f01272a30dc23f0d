package agent

import (
	"context"
	"fmt"

	"mesh.internal/onboarding/agent/probe"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/account"
	"mesh.internal/onboarding/sidecar/capture"
)

// tendProbe probes the application from the time that the sidecar is first ready.
func (s *session) tendProbe() {
	run, p, active := &s.facts.Run, &s.plane, s.boot.Active
	// After a restart of the agent, the plane knows whether the probe was passing.
	awaitingPlane := s.sidecar.adopted && p.standing == nil && p.failures == 0
	if !run.WasReady || active == nil || awaitingPlane {
		s.tasks.end("probe")
		return
	}
	spec := active.Config.GetProbe()
	options := probe.Options{AllowExec: s.Settings.Agent.Probe.AllowExec, Dialer: capture.Dialer()}
	if run.Probe != nil {
		options.WasPassing = run.Probe.Passing
	} else if s.sidecar.adopted {
		options.WasPassing = p.standing == nil || p.standing.GetHealth().GetHealthy()
	}
	// In explicit mode the sidecar has the host's address, and the application is on loopback.
	if sidecar := active.Sidecar(); sidecar.GetMode() != onboardingv1.Mode_MODE_EXPLICIT {
		if options.DefaultHost = sidecar.GetAddress(); active.Local.Address != "" {
			options.DefaultHost = active.Local.Address
		}
	}
	s.tasks.keep("probe", fmt.Sprint(s.machine.Run, spec), func(ctx context.Context, post post) {
		report := func(verdict probe.Verdict) {
			post(func() { run.Probe, run.WasPassing = &verdict, run.WasPassing || verdict.Passing || options.WasPassing })
		}
		var err error
		if options.Account, err = account.Lookup(account.Probe); err != nil {
			report(probe.Verdict{Message: err.Error()})
			return
		}
		probe.Run(ctx, spec, options, report)
	})
}
