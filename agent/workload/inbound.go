package workload

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"time"

	"mesh.internal/onboarding/agent/inbound"
	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/task"
	"mesh.internal/onboarding/backoff"
	"mesh.internal/onboarding/sidecar/bootfiles"
	"mesh.internal/onboarding/sidecar/capture"
	"mesh.internal/onboarding/sidecar/netns"
	"mesh.internal/onboarding/sidecar/sockets"
)

const (
	inboundTask = "inbound"
	// The application's sockets are looked at more often while the host waits for them.
	inboundInterval, inboundRetry = 5 * time.Second, time.Second
)

// inboundState is what was last seen of the application's sockets.
type inboundState struct {
	finding inbound.Finding
	// misplaced says why the probe fails, if the sockets explain that.
	misplaced string
	// passing says that the look was made while the probe passed.
	passing bool
}

func (w *Workload) path() inbound.Path {
	active := w.boot.Active
	if active == nil {
		return inbound.Path{}
	}
	path := inbound.Path{Sidecar: active.Sidecar(), Envoy: w.sidecar.State().Inbound}
	path.Address, _ = netip.ParseAddr(cmp.Or(active.Local.Address, active.Sidecar().GetAddress()))
	for _, port := range active.Config.GetCapture().GetRoutedPorts() {
		path.Routed = append(path.Routed, uint16(port)) //nolint:gosec // The boot config has been checked.
	}
	if w.capture.inbound != nil {
		path.Captured = w.capture.inbound.Ports
	}
	return path
}

func dialerFor(target inbound.Target) *net.Dialer {
	if target.Passthrough {
		return capture.DialerAsSidecar(target.At.Addr())
	}
	return capture.Dialer()
}

// keepInbound watches the application's sockets from the probe's first verdict on.
func (w *Workload) keepInbound() {
	if w.probe.verdict == nil || w.boot.Active == nil {
		w.tasks.End(inboundTask)
		return
	}
	path, passing, probed := w.path(), w.probe.verdict.Passing, w.probeTarget(w.boot.Active.Config.GetProbe()).At
	app := inbound.Application{Passing: passing && w.boot.Active.Config.GetProbe() != nil, Probed: probed}
	key := fmt.Sprint(w.machine.Run, path.Address, path.Routed, path.Captured, path.Envoy, passing, app.Passing, probed)
	w.tasks.Keep(inboundTask, key, func(ctx context.Context, post task.Post) {
		var last *inboundState
		for ctx.Err() == nil {
			now := inboundState{passing: passing}
			now.finding, now.misplaced = lookAtSockets(ctx, w.network, path, app)
			if last == nil || *last != now {
				last = &now
				post(func() { w.inbound = now })
			}
			pause := inboundInterval
			if now.finding.Total {
				pause = inboundRetry
			}
			backoff.Sleep(ctx, pause)
		}
	})
}

func lookAtSockets(ctx context.Context, network netns.Namespace, path inbound.Path, app inbound.Application) (finding inbound.Finding, misplaced string) {
	ctx, cancel := context.WithTimeout(ctx, inboundRetry)
	defer cancel()
	app.Listeners = sockets.In(network)
	app.Answers = func(target inbound.Target) bool {
		conn, err := network.Dial(ctx, *dialerFor(target), "tcp", target.At.String())
		return err == nil && conn.Close() == nil
	}
	if !app.Passing && app.Probed.IsValid() {
		misplaced = inbound.Misplaced(app.Probed, app.Listeners)
	}
	return path.CheckApplication(app), misplaced
}

// findings returns what keeps requests from Envoy, and from the application.
func (w *Workload) findings() (envoy, application inbound.Finding) {
	envoy = checkEnvoy(w.path(), w.sidecar.State().Readiness)
	if w.inbound.passing && w.probe.passing() {
		application = w.inbound.finding
	}
	return envoy, application
}

func checkEnvoy(path inbound.Path, readiness *bootfiles.Readiness) inbound.Finding {
	switch {
	case readiness == nil:
	case readiness.Ready:
		return path.CheckEnvoy("")
	// A starting Envoy has no listeners yet, and what else it rejects is a better reason than their absence.
	case inbound.NeedsSidecarResource(readiness.Rejected):
		return path.CheckEnvoy(readiness.Rejected)
	}
	return inbound.Finding{}
}

// inboundFacts counts a finding against a host with the first defaults only if it is unhealthy anyway.
func (w *Workload) inboundFacts() (facts lifecycle.Inbound) {
	envoy, application := w.findings()
	readiness, strict := w.sidecar.State().Readiness, w.Protective()
	if envoy.Total && (strict || !readiness.Ready) {
		facts.NoListener = envoy.Message
	}
	if application.Total && strict {
		facts.Unreachable = application.Message
	}
	facts.Network, facts.Pending = w.host.Network.Problem, strict && w.probe.passing() && !w.inbound.passing || w.host.Network.Pending
	return facts
}

// inboundWarnings returns the findings that leave the host serving.
func (w *Workload) inboundWarnings() (warnings []string) {
	envoy, application := w.findings()
	for _, finding := range []inbound.Finding{envoy, application} {
		if finding.Message != "" && w.Healthy() {
			warnings = append(warnings, finding.Message)
		}
	}
	return warnings
}
