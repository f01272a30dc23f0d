package workload

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/task"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/capture"
	"mesh.internal/onboarding/sidecar/netns"
)

const captureTask = "capture"

// captureState is what is known of the firewall rules.
type captureState struct {
	wanted bool
	// closed are the ports that the rules keep closed, while no capture is wanted.
	closed []uint16
	// outbound stays set across restarts of the sidecar, as the rules do.
	outbound bool
	// unrecorded says that an earlier agent may have made rules of which the state says nothing.
	unrecorded bool

	// inForce is nil until the kernel has been looked at, and inbound until it has had the wanted rules.
	inForce *lifecycle.Capture
	inbound *capture.Closure
	// applied is the group's part of the rules that were last in force.
	applied *onboardingv1.Capture
	// diverts says that the kernel hands outbound calls to the sidecar, whichever agent made the rules.
	diverts   bool
	warnings  []string
	removeErr error

	// demanded is nil until Envoy has said where it demands mutual TLS.
	demanded   func(ports []uint16) []uint16
	demandsErr error
}

func (w *Workload) captureHost() capture.Host {
	settings := w.options.Settings
	host := capture.Host{
		StateDir: string(w.options.Dir), ProxyUID: w.options.Account.UID, ProxyPorts: w.privatePorts(),
		Routed: w.boot.Ports.Routed, Settings: settings.Capture.Rules(), KeepForwards: !w.Protective(),
	}
	if w.Protective() {
		host.GuardedPorts = []uint16{settings.Sidecar.AdminPort}
	}
	host.HBONE = w.confinesHBONE(w.Config())
	for _, sidecar := range w.boot.Running() {
		if w.Protective() {
			host.GuardedPorts = append(host.GuardedPorts, sidecar.Placed().AdminPort)
		}
		host.HBONE = host.HBONE || w.confinesHBONE(sidecar.Config.BootConfig)
	}
	if active := w.boot.Active; active.Slot() != 0 {
		host.MovedAdmin = capture.MovedPort{From: active.Local.AdminPort, To: active.Place.AdminPort}
	}
	if host.HBONE {
		host.Endpoints = w.sidecar.State().Inbound.EndpointPorts()
	}
	return host
}

// confinesHBONE reports whether a sidecar takes HBONE, and the rules keep it to the application's ports.
func (w *Workload) confinesHBONE(config *onboardingv1.BootConfig) bool {
	return w.protective(config) && config.AcceptsHBONE() && config.GetSidecar().GetMode() == onboardingv1.Mode_MODE_TRANSPARENT
}

func (w *Workload) captureRules(config *onboardingv1.BootConfig) (capture.Rules, error) {
	return capture.NewRules(config.GetCapture(), w.captureHost())
}

// planCapture takes out rules that are no longer wanted, and notes in the state those that are about to be put in.
func (w *Workload) planCapture() {
	c, config, settings := &w.capture, w.Config(), w.options.Settings.Capture
	mode, hadClosed := config.GetSidecar().GetMode(), len(w.boot.Ports.Closed) > 0
	w.boot.Ports = lifecycle.NextPorts(w.boot.Ports, lifecycle.PortFacts{
		Config: config, Defaults: w.Defaults(), Own: settings.Rules(), FailOpen: settings.FailOpen, OnTrial: w.boot.Trial != nil,
		Blocked: w.options.Blocked, Barred: w.host.Link.Barred, Left: w.host.Leaving && w.Stopped(),
		Captured: c.inbound, Demanded: c.demanded,
	})
	switch {
	case w.Stopped():
		c.wanted = false
	case w.options.Blocked || mode == onboardingv1.Mode_MODE_UNSPECIFIED && !hadClosed:
		return
	default:
		c.wanted = mode == onboardingv1.Mode_MODE_TRANSPARENT
	}
	switch c.removeErr = nil; {
	case c.wanted:
		c.closed, w.boot.Captured = nil, true
	case len(w.boot.Ports.Closed) > 0:
		w.closePorts()
	// Closed ports outlast a state directory that was deleted by hand.
	case w.boot.Captured || c.unrecorded || w.host.Leaving && config == nil:
		w.removeRules()
	}
}

func (w *Workload) removeRules() {
	w.tasks.Await(captureTask)
	err := w.network.Do(func() error { return capture.Remove(string(w.options.Dir)) })
	// The rules of a workload's own namespace go with it.
	if w.network != "" && (w.host.Leaving || errors.Is(err, netns.ErrMissing)) {
		err = nil
	}
	if w.options.Blocked && w.host.Leaving {
		// A blocked host stores nothing, and the next boot would close the ports again.
		err = errors.Join(err, w.options.Dir.OpenPorts())
	}
	w.capture, w.boot.Captured = captureState{removeErr: err}, err != nil
}

func (w *Workload) keepCapture() {
	w.watchMutualTLS()
	c, config := &w.capture, w.Config()
	if w.noNetwork() {
		w.tasks.End(captureTask)
		c.inForce, c.applied = nil, nil
		return
	}
	if c.closed != nil {
		w.keepClosed()
	}
	if !c.wanted || config == nil {
		return
	}
	c.outbound = c.outbound || w.running()
	outbound, host := c.outbound, w.captureHost()
	w.tasks.Keep(captureTask, fmt.Sprint(config.GetCapture(), host, outbound, w.host.Network.ID), func(ctx context.Context, post task.Post) {
		report := func(status capture.Status) {
			post(func() {
				c.inForce, c.warnings = (&lifecycle.Capture{Outbound: outbound}), status.Warnings
				if status.Err != nil {
					c.inForce.Problem = status.Err.Error()
				} else {
					c.inbound, c.diverts, c.applied = &status.Inbound, status.Outbound, config.GetCapture()
				}
			})
		}
		rules, err := capture.NewRules(config.GetCapture(), host)
		rules.Outbound = outbound
		if err != nil {
			report(capture.Status{Err: err})
			return
		}
		w.keepRules(ctx, rules, report)
	})
}

func (w *Workload) keepRules(ctx context.Context, rules capture.Rules, report func(capture.Status)) {
	if err := w.network.Do(func() error { capture.Keep(ctx, rules, report); return nil }); err != nil {
		report(capture.Status{Err: err})
	}
}

// CapturesInbound reports whether the rules that the boot config calls for are in force, so that a new port can be opened with no moment of plaintext.
func (w *Workload) CapturesInbound() bool {
	config, c := w.Config(), &w.capture
	return config != nil && !w.Stopped() && (!c.wanted || c.applied != nil && proto.Equal(c.applied, config.GetCapture()))
}

// running reports whether the sidecar is ready, and not about to be stopped.
func (w *Workload) running() bool {
	return w.facts().Run.Ready() && w.machine.Phase == lifecycle.Running
}

// captured reports whether every rule that is wanted is in force.
func (w *Workload) captured() bool {
	c := &w.capture
	return !c.wanted || c.inForce != nil && *c.inForce == lifecycle.Capture{Outbound: true}
}
