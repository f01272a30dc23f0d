package workload

import (
	"context"
	"fmt"
	"slices"

	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/task"
	"mesh.internal/onboarding/sidecar/capture"
	"mesh.internal/onboarding/sidecar/configdump"
)

const (
	mutualTLSTask = "mutual TLS"
	howToOpen     = "run `onboarding-agent leave --keep-identity`"
)

// closePorts does not leave it to a task, since an agent that is stopping exits at once.
func (w *Workload) closePorts() {
	closure := w.boot.Ports.Closure()
	// The unit that makes a workload's namespace closes its ports too.
	if slices.Equal(w.capture.closed, closure.Ports) || w.network != "" && !w.network.Exists() {
		return
	}
	w.tasks.Await(captureTask)
	w.capture, w.boot.Captured = captureState{closed: closure.Ports}, true
	if err := w.network.Do(func() error { return closure.Apply(string(w.options.Dir)) }); err != nil {
		w.options.Log.Error("cannot close the ports", "ports", closure.Ports, "error", err)
		return
	}
	w.options.Log.Warn("ports stay closed while the sidecar is stopped", "ports", closure.Ports, "open", howToOpen, "setting", "capture.failOpen")
}

// keepClosed restores the rules of an evicted host, should other software flush them.
func (w *Workload) keepClosed() {
	c, closure, dir := &w.capture, w.boot.Ports.Closure(), string(w.options.Dir)
	w.tasks.Keep(captureTask, fmt.Sprint(closure, w.host.Network.ID), func(ctx context.Context, post task.Post) {
		report := func(status capture.Status) {
			news := fmt.Sprintf("ports %v stay closed until the host is back in the mesh; to open them, %s", closure.Ports, howToOpen)
			if status.Err != nil {
				news = fmt.Sprintf("ports %v may be open to plaintext: %v", closure.Ports, status.Err)
			}
			post(func() { c.warnings = append([]string{news}, status.Warnings...) })
		}
		rules, err := closure.Rules(dir)
		if err != nil {
			report(capture.Status{Err: err})
			return
		}
		w.keepRules(ctx, rules, report)
	})
}

// watchMutualTLS asks only a ready sidecar: while Envoy is down, any account could answer on its port.
func (w *Workload) watchMutualTLS() {
	c := &w.capture
	if !c.wanted || !w.Protective() || w.options.Settings.Capture.FailOpen || !w.facts().Run.Ready() || w.machine.Phase == lifecycle.Draining {
		w.tasks.End(mutualTLSTask)
		c.demandsErr = nil
		return
	}
	admin := w.sidecar.Admin(w.boot.Active)
	w.tasks.Keep(mutualTLSTask, fmt.Sprint(w.machine.Run, w.sidecar.State().Process.PID), func(ctx context.Context, post task.Post) {
		admin.WatchMutualTLS(ctx, func(mutual configdump.MutualTLS, err error) {
			post(func() {
				c.demandsErr = nil
				if err != nil {
					c.demandsErr = fmt.Errorf("cannot learn where the mesh demands mutual TLS, so a stop may open those ports: %w; read the sidecar's output", err)
				} else {
					c.demanded = mutual.Demanded
				}
			})
		})
	})
}
