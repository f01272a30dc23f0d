// Package agent is the daemon: one loop, which turns the host at each event and
// publishes its status. Below it are three levels, host, workload and sidecar,
// and each imports only those below it.
package agent

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"sync"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/host"
	"mesh.internal/onboarding/agent/link"
	"mesh.internal/onboarding/agent/metrics"
	"mesh.internal/onboarding/agent/service"
	"mesh.internal/onboarding/agent/state"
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
	// Workload is the one that a command is about, or "" for the host.
	Workload string
	// Inspect returns what answers the questions that operators ask of a workload from the cluster.
	Inspect func(workload string) link.Inspector
	Log     *slog.Logger
}

// Load reads the configuration and the stored state that an agent would start with. It changes nothing.
func Load(options Options) host.Setup { return host.Load(options.Dir, options.Sources) }

// Client returns the way to the running agent.
func (o Options) Client() control.Client {
	return control.Client{Dir: string(o.Dir), Workload: o.Workload}
}

// Run keeps the host in the mesh. When ctx ends it takes the host out, unless
// systemd is only restarting the agent.
func Run(ctx context.Context, options Options, reloads <-chan os.Signal) error {
	d := newDaemon(options)
	unlock, err := options.Dir.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	first := Load(options)
	if err := first.CheckAlone(options.Dir); err != nil {
		return err
	}
	server, err := control.Listen(string(options.Dir))
	if err != nil {
		return err
	}
	d.service, d.reloads, d.publish = service.New(), reloads, server.Publish

	var servers sync.WaitGroup
	defer servers.Wait()
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopServing()
	servers.Go(func() { server.Serve(serving, d.submit) })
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
	for next := &first; next != nil; {
		if next, err = d.run(ctx, *next, func(*host.Host) {}); err != nil {
			return err
		}
	}
	return nil
}

// Leave takes a host out of the mesh while no agent is running, and undoes what one has left.
func Leave(ctx context.Context, options Options, keepIdentity bool) (control.Status, error) {
	var last control.Status
	d := newDaemon(options)
	unlock, err := options.Dir.Lock()
	if err != nil {
		return last, err
	}
	defer unlock()
	d.publish = func(status control.Status) { last = status }
	done := make(chan error, 1)
	if _, err := d.run(context.WithoutCancel(ctx), Load(options), func(h *host.Host) {
		h.Stop()
		d.obey(h, order{control.Order{Verb: control.Leave, KeepIdentity: keepIdentity}, done})
	}); err != nil {
		return last, err
	}
	return last, <-done
}
