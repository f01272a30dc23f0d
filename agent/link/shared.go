package link

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// Shared is the one connection that carries the links of a host's several workloads. Each link is a stream that
// proves the host's key for itself, so that the plane can refuse one workload and keep the rest. The zero value has dialled nothing.
type Shared struct {
	// dialling is held for as long as a link looks for a connection, so that the others wait for that one.
	dialling sync.Mutex
	current  atomic.Pointer[sharedConn]
}

type sharedConn struct {
	service onboardingv1.OnboardingServiceClient
	conn    net.Conn
	address string
	// links counts those that use it. It is closed after the last, and never used again.
	mu    sync.Mutex
	links int
	close context.CancelFunc
}

// Retire has the next link dial again.
func (s *Shared) Retire() { s.current.Store(nil) }

// use returns a connection that lasts at least until ctx ends.
func (s *Shared) use(ctx context.Context, c *Client) (*sharedConn, error) {
	s.dialling.Lock()
	defer s.dialling.Unlock()
	if current := s.current.Load(); current != nil && current.suits(c) && current.add(ctx) {
		return current, nil
	}
	lasting, end := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, end)
	service, conn, err := c.connect(lasting)
	if !stop() || err != nil {
		end()
		return nil, cmp.Or(err, ctx.Err())
	}
	fresh := &sharedConn{service: service, conn: conn, address: c.route.Endpoint.Address(), links: 1, close: end}
	context.AfterFunc(ctx, fresh.remove)
	s.current.Store(fresh)
	return fresh, nil
}

// suits reports whether a client would have taken the connection, had it dialled. One workload's token must not vouch for the plane to another.
func (s *sharedConn) suits(c *Client) bool {
	secured, isTLS := s.conn.(*tls.Conn)
	security := c.route.Endpoint.Security.TLS
	return s.address == c.route.Endpoint.Address() &&
		(security == nil || security.InsecureSkipVerify ||
			isTLS && c.trust.Load().verify(secured.ConnectionState().PeerCertificates, c.route.Name(), time.Now()) == nil)
}

func (s *sharedConn) add(link context.Context) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.links == 0 {
		return false
	}
	s.links++
	context.AfterFunc(link, s.remove)
	return true
}

func (s *sharedConn) remove() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.links--
	if s.links == 0 {
		s.close()
	}
}
