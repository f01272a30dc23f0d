// Package plane puts one replica of the onboarding plane together and runs it.
// Each of its jobs is a package below this one.
package plane

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"mesh.internal/onboarding/plane/link"
	"mesh.internal/onboarding/plane/link/listener"
)

// Run serves hosts until ctx ends, and then hands them to the other replicas.
func Run(ctx context.Context, config *rest.Config, options Options, log *slog.Logger) error {
	if err := options.Validate(); err != nil {
		return err
	}
	var ready atomic.Bool
	health, err := (&net.ListenConfig{}).Listen(ctx, "tcp", options.HealthListen)
	if err != nil {
		return fmt.Errorf("cannot use --health-listen: %w", err)
	}
	internal := healthHandler(&ready, options.Profiling)
	defer serveHTTP(health, internal).Close()

	// The controllers outlast ctx, to close the records of the hosts that are handed over.
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	mgr, err := newManager(config, options, log)
	if err != nil {
		return err
	}
	p, err := newParts(ctx, mgr, options, log)
	if err != nil {
		return err
	}
	if err := p.addControllers(running); err != nil {
		return fmt.Errorf("cannot watch the cluster; check that the chart's CRDs are installed: %w", err)
	}
	links, err := p.linkServer(running)
	if err != nil {
		return err
	}
	serving, giveUp := context.WithCancel(ctx)
	stopped := make(chan error, 1)
	go func() {
		defer giveUp()
		stopped <- mgr.Start(running)
	}()
	if p.awaitStart(serving) {
		internal.Handle("GET /targets", p.targets)
		err = p.serveHosts(serving, links, &ready)
	}
	stop()
	if failure := <-stopped; failure != nil && ctx.Err() == nil {
		return fmt.Errorf("cannot watch the cluster; check the plane's RBAC: %w", failure)
	}
	return err
}

// awaitStart reports whether the replica came to hold its Lease and a full cache before ctx ended.
func (p *parts) awaitStart(ctx context.Context) bool {
	select {
	case <-ctx.Done():
	case <-p.hosts.Started():
	}
	for !p.self.InTouch() && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	return ctx.Err() == nil && p.mgr.GetCache().WaitForCacheSync(ctx)
}

func (p *parts) serveHosts(ctx context.Context, links *link.Server, ready *atomic.Bool) error {
	// Heartbeats and gRPC's pings already find dead peers.
	socket, err := (&net.ListenConfig{KeepAlive: -1}).Listen(ctx, "tcp", p.Listen)
	if err != nil {
		return fmt.Errorf("cannot use --listen: %w", err)
	}
	certificate := p.authority.Certificate
	if p.TLS.Plaintext {
		certificate = nil
	}
	port, server := listener.New(socket, certificate), links.GRPC()
	go func() { _ = server.Serve(port.GRPC()) }()
	defer serveHTTP(port.HTTP(), p.installHandler(ctx)).Close()

	p.log.Info("serving hosts", "replica", p.Replica, "listen", socket.Addr().String(), "advertise", p.Endpoint)
	p.hosts.Open()
	ready.Store(true)
	port.Serve(ctx)
	ready.Store(false)
	p.log.Info("handing hosts over", "hosts", p.hosts.Sessions())
	links.HandOver(server)
	return nil
}

func serveHTTP(socket net.Listener, handler http.Handler) *http.Server {
	server := &http.Server{
		Handler: handler, MaxHeaderBytes: 16 << 10,
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: 30 * time.Second, WriteTimeout: 15 * time.Minute, IdleTimeout: 30 * time.Second,
	}
	go func() { _ = server.Serve(socket) }()
	return server
}
