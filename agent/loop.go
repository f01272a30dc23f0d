package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/host"
	"mesh.internal/onboarding/agent/service"
	"mesh.internal/onboarding/agent/task"
	"mesh.internal/onboarding/agent/update"
	"mesh.internal/onboarding/api/agentpackage"
	"mesh.internal/onboarding/sidecar/systemd"
)

// daemon is what outlasts a reload.
type daemon struct {
	options  host.Options
	service  service.Service
	orders   chan order
	reloads  <-chan os.Signal
	publish  func(control.Status)
	journals journals
	// answers are due once the next status is out, so that whoever gave an order sees its effect.
	answers []func()
}

// order is a request from the control socket, which the loop answers once.
type order struct {
	control.Order
	done chan error
}

func newDaemon(options Options) *daemon {
	_, metricsPort, _ := net.SplitHostPort(options.MetricsListen)
	ownPort, _ := strconv.ParseUint(metricsPort, 10, 16)
	var installed agentpackage.Name
	if systemd.InAgentUnit() {
		installed = update.System("/").Installed()
	}
	return &daemon{orders: make(chan order), journals: journals{}, options: host.Options{
		Version: options.Version, Dir: options.Dir, Sources: options.Sources, Address: options.Address, Log: options.Log,
		Systemd: options.Systemd, OwnPort: uint16(ownPort), Inspect: options.Inspect, Package: installed,
	}}
}

// run turns the loop for one Host, after begin, until the agent should exit or the Host has a successor, which it returns.
func (d *daemon) run(ctx context.Context, setup host.Setup, begin func(*host.Host)) (*host.Setup, error) {
	loop := task.NewLoop()
	defer loop.Close()
	h, err := host.New(context.WithoutCancel(ctx), loop, d.options, setup)
	if err != nil {
		return nil, err
	}
	begin(h)
	stop, timer := ctx.Done(), time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		d.turn(ctx, h)
		if h.Successor() != nil || h.Stopped() {
			return h.Successor(), nil
		}
		timer.Reset(h.Pause(cmp.Or(d.service.FeedInterval(), time.Minute)))
		select {
		case apply := <-loop.Posted():
			apply()
		case o := <-d.orders:
			d.obey(h, o)
		case <-d.reloads:
			d.service.Reloading()
			// The status has the reason for a failure.
			_ = h.Reload()
			d.service.Ready()
		case <-timer.C:
		case <-stop:
			if d.service.Restarting(context.WithoutCancel(ctx)) && !h.Leaving() {
				d.options.Log.Info("restarting; the sidecar keeps running")
				return nil, nil
			}
			h.Stop()
			stop = nil
		}
	}
}

func (d *daemon) turn(ctx context.Context, h *host.Host) {
	d.service.Feed()
	if h.Stopping() {
		d.service.StillStopping()
	}
	h.Turn(context.WithoutCancel(ctx))
	status := h.Status()
	d.publish(status)
	d.journals.note(d.options.Log, d.service, status)
	// The effect of a reload is in the successor's status.
	if h.Successor() != nil {
		return
	}
	for _, answer := range d.answers {
		answer()
	}
	d.answers = nil
}

func (d *daemon) obey(h *host.Host, o order) {
	answer := func(err error) { d.answers = append(d.answers, func() { o.done <- err }) }
	switch o.Verb {
	case control.Leave:
		h.Leave(o.KeepIdentity, answer)
	case control.Cordon, control.Uncordon:
		answer(h.Cordon(o.Order))
	case control.Restart:
		answer(h.Restart(o.Workload))
	case control.Reload:
		answer(h.Reload())
	default:
		answer(fmt.Errorf("the running agent does not know %.40q; restart it", o.Verb))
	}
}

// submit hands an order from the control socket to the loop, and waits for its answer.
func (d *daemon) submit(ctx context.Context, given control.Order) error {
	o := order{given, make(chan error, 1)}
	select {
	case d.orders <- o:
		select {
		case err := <-o.done:
			return err
		case <-ctx.Done():
		}
	case <-ctx.Done():
	}
	return errors.New("the agent is stopping; run this again")
}
