package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"mesh.internal/onboarding/agent/link"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab/fakeagent"
)

const (
	// A sidecar is ready from one to two times this long after its tunnels have opened.
	startTime = 2 * time.Second
	// Each tunnel begins with this many bytes in each direction, so that its buffers grow as a real one's do.
	requestSize, pushSize = 4 << 10, 32 << 10
)

// host is connected once it is welcomed, and serving once its records say so too.
type host struct {
	*fakeagent.Host
	of        *generator
	connected atomic.Bool
}

func healthy() *onboardingv1.Health { return &onboardingv1.Health{Healthy: true, Reason: "Serving"} }

// join starts a host, and keeps the load generator's counts true of it.
func (c *generator) join(n int) *host {
	place := &place{of: c.returning}
	h := &host{Host: c.maker.Host(n, &net.Dialer{Control: place.take}), of: c}
	h.SetHealth(&onboardingv1.Health{Reason: onboardingv1.HealthAwaitingProbe})
	var connected, serving, started bool
	go h.Hold(context.Background(), func(event link.Event) {
		h.Oblige(event)
		wasConnected, wasServing := connected, serving
		switch message := event.Message; {
		case event.Failure != nil:
			connected, serving = false, false
		case message.GetStanding() != nil:
			serving = message.GetStanding().GetHealth().GetHealthy()
		case message.GetWelcome() != nil:
			connected = true
		case message.GetBootConfig().GetSidecar() != nil && !started:
			started = true
			go h.startSidecar()
		}
		place.release(wasConnected, connected)
		h.connected.Store(connected)
		tally(&c.connected, wasConnected, connected)
		tally(&c.serving, wasServing, serving)
	})
	return h
}

// startSidecar opens the two tunnels of a sidecar, and then takes its time to become ready.
func (h *host) startSidecar() {
	var opened sync.WaitGroup
	opened.Add(2)
	for range 2 {
		go h.keepTunnel(sync.OnceFunc(opened.Done))
	}
	opened.Wait()
	time.Sleep(startTime + rand.N(startTime))
	h.SetHealth(healthy())
}

func (h *host) keepTunnel(opened func()) {
	for ; ; time.Sleep(time.Second + rand.N(time.Second)) {
		if !h.connected.Load() {
			continue
		}
		_ = h.of.opening.Acquire(context.Background(), 1) // Only a context can fail it.
		conn, err := h.openTunnel(pushSize)
		h.of.opening.Release(1)
		if err != nil {
			continue
		}
		opened()
		h.of.tunnels.Add(1)
		_, _ = conn.Read(make([]byte, 1)) // The sink says no more, so this waits for the end.
		conn.Close()
		h.of.tunnels.Add(-1)
	}
}

// openTunnel returns a tunnel through which the sink has sent some bytes.
func (h *host) openTunnel(wanted int) (net.Conn, error) {
	near, far := net.Pipe()
	go func() { _ = h.Tunnel(context.Background(), link.Destination{Revision: "default"}, far, func() {}) }()
	_, err := fmt.Fprintf(near, "%-*d", requestSize, wanted)
	if err == nil {
		_, err = io.CopyN(io.Discard, near, int64(wanted))
	}
	if err != nil {
		near.Close()
	}
	return near, err
}

func tally(count *atomic.Int64, was, is bool) {
	switch {
	case is && !was:
		count.Add(1)
	case was && !is:
		count.Add(-1)
	}
}
