// Package tunnel is the loopback port that the sidecar takes for istiod. What
// passes through is TLS from end to end, which the agent cannot read.
package tunnel

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"mesh.internal/onboarding/backoff"
	"mesh.internal/onboarding/sidecar/netns"
)

const (
	defaultStatusPort = 15020
	// A sidecar needs two connections, and a few more while it replaces them.
	maxConnections = 8
	retryPause     = time.Second
)

// Address is where the tunnel of the sidecar with a status port listens.
// Sidecars that share a network namespace differ in that port.
func Address(statusPort uint16) string {
	if statusPort == defaultStatusPort {
		return "127.0.0.1:15012"
	}
	return fmt.Sprintf("127.12.%d.%d:15012", statusPort>>8, statusPort&0xff)
}

// Carry relays a connection to istiod until either side ends it. It calls opened once istiod has answered.
type Carry func(ctx context.Context, conn net.Conn, opened func()) error

// Serve carries each connection to an address until ctx ends. It reports each
// failure, and nil when the port opens and for each connection that reaches istiod.
func Serve(ctx context.Context, network netns.Namespace, address string, carry Carry, report func(error)) {
	for ctx.Err() == nil {
		listener, err := network.Listen(ctx, net.ListenConfig{KeepAlive: -1}, address)
		if err == nil {
			report(nil)
			err = accept(ctx, listener, carry, report)
		}
		retryLater(ctx, err, report)
	}
}

func retryLater(ctx context.Context, err error, report func(error)) {
	if ctx.Err() == nil {
		report(fmt.Errorf("cannot open the tunnel's port: %w; stop what holds it, or change sidecar.statusPort, which chooses its address", err))
	}
	backoff.Sleep(ctx, retryPause)
}

func accept(ctx context.Context, listener net.Listener, carry Carry, report func(error)) error {
	var open sync.WaitGroup
	defer open.Wait()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	places := make(chan struct{}, maxConnections)
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return err
		}
		if err != nil {
			// Out of descriptors, most likely: some will come free.
			time.Sleep(50 * time.Millisecond)
			continue
		}
		select {
		case places <- struct{}{}:
		default:
			_ = conn.Close()
			report(fmt.Errorf("more than %d connections use the tunnel; only the sidecar should dial %s", maxConnections, listener.Addr()))
			continue
		}
		open.Go(func() {
			defer func() { _ = conn.Close(); <-places }()
			if err := carry(ctx, conn, func() { report(nil) }); err != nil && ctx.Err() == nil {
				report(err)
			}
		})
	}
}
