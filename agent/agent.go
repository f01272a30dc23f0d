// Package agent is the daemon. A session holds one configuration: its loop
// feeds facts to the lifecycle machine, and keeps a task running for each thing
// that the machine wants.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"sync"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/metrics"
	"mesh.internal/onboarding/agent/service"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/sidecar/account"
	"mesh.internal/onboarding/sidecar/runner"
)

// Options are what the command line decides.
type Options struct {
	Version string
	Dir     state.Dir
	Sources config.Sources
	// Address overrides the host's own, if it is valid.
	Address netip.Addr
	// Systemd runs the sidecar as a unit, and not as a child.
	Systemd bool
	// MetricsListen is where to serve metrics, if anywhere.
	MetricsListen string
	Log           *slog.Logger
}

// daemon is what outlasts a session.
type daemon struct {
	Options
	service service.Service
	runner  runner.Runner
	account account.Account
	orders  chan order
	reloads <-chan os.Signal
	publish func(control.Status)
	journal journal
}

// order is a request from the control socket, which the loop answers once.
type order struct {
	control.Order
	done chan error
}

func newDaemon(options Options) (*daemon, error) {
	sidecar, err := account.Lookup(account.Sidecar)
	d := &daemon{Options: options, account: sidecar, runner: runner.NewChild(string(options.Dir), sidecar), orders: make(chan order)}
	if options.Systemd {
		d.runner = runner.NewSystemd()
	}
	return d, err
}

// Run keeps the host in the mesh. When ctx ends it takes the host out, unless
// systemd is only restarting the agent.
func Run(ctx context.Context, options Options, reloads <-chan os.Signal) error {
	d, err := newDaemon(options)
	if err != nil {
		return err
	}
	unlock, err := options.Dir.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	server, err := control.Listen(string(options.Dir))
	if err != nil {
		return err
	}
	d.service, d.reloads, d.publish = service.New(), reloads, server.Publish

	var servers sync.WaitGroup
	defer servers.Wait()
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopServing()
	servers.Go(func() { server.Serve(serving, d.obey) })
	if options.MetricsListen != "" {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", options.MetricsListen)
		if err != nil {
			return fmt.Errorf("cannot serve metrics; change --metrics-listen: %w", err)
		}
		servers.Go(func() {
			metrics.Serve(serving, listener, func() *control.Status { status, _ := server.Status(); return status })
		})
	}
	d.service.Ready()
	for next := Load(options); ; {
		s, err := d.newSession(ctx, next)
		if err != nil {
			return err
		}
		if s.run(ctx); s.successor == nil {
			return nil
		}
		next = *s.successor
	}
}

// Leave takes a host out of the mesh while no agent is running, and undoes what one has left.
func Leave(ctx context.Context, options Options, keepIdentity bool) (control.Status, error) {
	var last control.Status
	d, err := newDaemon(options)
	if err != nil {
		return last, err
	}
	unlock, err := options.Dir.Lock()
	if err != nil {
		return last, err
	}
	defer unlock()
	s, err := d.newSession(ctx, Load(options))
	if err != nil {
		return last, err
	}
	d.publish = func(status control.Status) { last = status }
	done := make(chan error, 1)
	s.stopping = true
	s.obey(order{control.Order{Verb: control.Leave, KeepIdentity: keepIdentity}, done})
	s.run(context.WithoutCancel(ctx))
	return last, <-done
}

func (d *daemon) obey(ctx context.Context, given control.Order) error {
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
