package main

import (
	"errors"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/semaphore"
)

// maxReturning is how many hosts may be between dialling again and their welcome. Real hosts each have
// a CPU; more than these on one would take longer over their own side of the handshake than a link allows.
const maxReturning = 500

// maxOpening is the same for tunnels.
const maxOpening = 100

// place is one host's claim to be among them.
type place struct {
	of           *semaphore.Weighted
	needed, held atomic.Bool
}

// take fails a dial when there is no place, after which the link backs off as it would from a closed port.
func (p *place) take(string, string, syscall.RawConn) error {
	if p.needed.Load() && !p.held.Load() {
		if !p.of.TryAcquire(1) {
			return errors.New("the load generator is busy")
		}
		p.held.Store(true)
	}
	return nil
}

// release follows each event of the link.
func (p *place) release(wasConnected, connected bool) {
	p.needed.Store(!connected && (wasConnected || p.needed.Load()))
	if p.held.Swap(false) {
		p.of.Release(1)
	}
}
