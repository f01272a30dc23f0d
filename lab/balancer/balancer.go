// Package balancer is a TCP load balancer whose links a test can break.
package balancer

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Balancer passes each connection to the next backend that accepts it.
type Balancer struct {
	listener net.Listener
	backends []string
	turn     atomic.Uint64
	workers  sync.WaitGroup

	mu     sync.Mutex
	links  map[*link]struct{}
	mode   mode
	closed bool
}

type mode int

const (
	passing mode = iota
	refusing
	swallowing
)

// link is a client's connection.
type link struct {
	client net.Conn
	// A dead link passes nothing, not even the end of a stream.
	dead atomic.Bool
	cut  chan struct{}
}

// Serve balances the listener's connections until Close. The listener may
// belong to another network namespace than the backends.
func Serve(listener net.Listener, backends ...string) *Balancer {
	b := &Balancer{listener: listener, backends: backends, links: map[*link]struct{}{}}
	b.workers.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			if l := b.admit(client); l != nil {
				b.workers.Go(func() { b.relay(l) })
			}
		}
	})
	return b
}

// Address is where clients connect.
func (b *Balancer) Address() string { return b.listener.Addr().String() }

// Cut closes every link. New ones may open at once.
func (b *Balancer) Cut() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for l := range b.links {
		b.drop(l)
	}
}

// Refuse closes every link, and each new one until Restore.
func (b *Balancer) Refuse() {
	b.setMode(refusing)
	b.Cut()
}

// BlackHole silences every link for good, and each new one until Restore. It
// is a firewall that has lost its state: neither end is told.
func (b *Balancer) BlackHole() { b.setMode(swallowing) }

// Restore lets new links pass again.
func (b *Balancer) Restore() { b.setMode(passing) }

// Close ends the listener and every link.
func (b *Balancer) Close() {
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	b.listener.Close()
	b.Cut()
	b.workers.Wait()
}

func (b *Balancer) setMode(next mode) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.mode = next
	if next == swallowing {
		for l := range b.links {
			l.dead.Store(true)
		}
	}
}

func (b *Balancer) admit(client net.Conn) *link {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed || b.mode == refusing {
		client.Close()
		return nil
	}
	l := &link{client: client, cut: make(chan struct{})}
	l.dead.Store(b.mode == swallowing)
	b.links[l] = struct{}{}
	return l
}

// drop needs b.mu.
func (b *Balancer) drop(l *link) {
	if _, open := b.links[l]; open {
		delete(b.links, l)
		l.client.Close()
		close(l.cut)
	}
}

func (b *Balancer) relay(l *link) {
	if l.dead.Load() {
		return
	}
	end := func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if !l.dead.Load() {
			b.drop(l)
		}
	}
	backend := b.dial()
	if backend == nil {
		end()
		return
	}
	defer backend.Close()
	b.workers.Go(func() { l.pass(backend, l.client); end() })
	b.workers.Go(func() { l.pass(l.client, backend); end() })
	<-l.cut
}

func (b *Balancer) dial() net.Conn {
	first := int(b.turn.Add(1) - 1)
	for i := range b.backends {
		if conn, err := net.DialTimeout("tcp", b.backends[(first+i)%len(b.backends)], 5*time.Second); err == nil {
			return conn
		}
	}
	return nil
}

func (l *link) pass(to, from net.Conn) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if l.dead.Load() {
			return
		}
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			return
		}
	}
}
