package workload

import (
	"context"
	"fmt"

	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/task"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/capture"
)

const captureTask = "capture"

// captureState is what is known of the firewall rules.
type captureState struct {
	wanted bool
	// outbound stays set across restarts of the sidecar, as the rules do.
	outbound bool
	// unrecorded says that an earlier agent may have made rules of which the state says nothing.
	unrecorded bool

	// inForce is nil until the kernel has been looked at.
	inForce   *lifecycle.Capture
	warnings  []string
	removeErr error
}

func (w *Workload) captureRules(config *onboardingv1.BootConfig) (capture.Rules, error) {
	settings := w.options.Settings
	return capture.NewRules(config.GetCapture(), capture.Host{
		ProxyUID: w.options.Account.UID, ProxyPorts: []uint16{settings.Sidecar.StatusPort, settings.Sidecar.AdminPort},
		Exclusions: capture.Exclusions(settings.Capture),
	})
}

// planCapture takes out rules that are no longer wanted, and notes in the state those that are about to be put in.
func (w *Workload) planCapture() {
	c, mode := &w.capture, w.Config().GetSidecar().GetMode()
	switch {
	case w.Stopped():
		c.wanted = false
	case w.options.Blocked || mode == onboardingv1.Mode_MODE_UNSPECIFIED:
		return
	default:
		c.wanted = mode == onboardingv1.Mode_MODE_TRANSPARENT
	}
	if c.removeErr = nil; !c.wanted && (w.boot.Captured || c.unrecorded) {
		w.tasks.Await(captureTask)
		*c = captureState{removeErr: capture.Remove()}
		w.boot.Captured = c.removeErr != nil
	}
	w.boot.Captured = w.boot.Captured || c.wanted
}

func (w *Workload) keepCapture() {
	c, config := &w.capture, w.Config()
	if !c.wanted || config == nil {
		return
	}
	c.outbound = c.outbound || w.running()
	outbound := c.outbound
	w.tasks.Keep(captureTask, fmt.Sprint(config.GetCapture(), outbound), func(ctx context.Context, post task.Post) {
		report := func(status capture.Status) {
			inForce := &lifecycle.Capture{Outbound: outbound}
			if status.Err != nil {
				inForce.Problem = status.Err.Error()
			}
			post(func() { c.inForce, c.warnings = inForce, status.Warnings })
		}
		rules, err := w.captureRules(config)
		if rules.Outbound = outbound; err != nil {
			report(capture.Status{Err: err})
			return
		}
		capture.Keep(ctx, rules, report)
	})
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
