package sockets

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"

	"mesh.internal/onboarding/sidecar/netns"
)

// Port is a loopback port on which one account should listen. Any account may bind a free
// port, or the same port in the other IP family, and the agent must not take its word for the sidecar's.
type Port struct {
	Number  uint16
	UID     uint32
	Network netns.Namespace
	// checked saves reading the kernel's tables at each dial. It holds until a dial fails.
	checked atomic.Pointer[netip.AddrPort]
}

// Get makes one request, on a new connection. It uses no proxy and follows no redirect.
func (p *Port) Get(ctx context.Context, path string) (*http.Response, error) {
	return p.Request(ctx, http.MethodGet, path)
}

// Request is Get with any method.
func (p *Port) Request(ctx context.Context, method, path string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, fmt.Sprintf("http://127.0.0.1:%d%s", p.Number, path), nil)
	if err != nil {
		return nil, err
	}
	return (&http.Transport{DisableKeepAlives: true, DialContext: p.dial}).RoundTrip(request)
}

// dial connects to the port in whichever IP family the account listens.
func (p *Port) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	dialer := net.Dialer{Control: Mark}
	if at := p.checked.Load(); at != nil {
		if conn, err := p.Network.Dial(ctx, dialer, "tcp", at.String()); err == nil || ctx.Err() != nil {
			return conn, err
		}
		p.checked.Store(nil)
	}
	listeners := In(p.Network)
	for _, loopback := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
		at := netip.AddrPortFrom(loopback, p.Number)
		if !ownedBy(p.UID, at, listeners) {
			continue
		}
		if conn, err := p.Network.Dial(ctx, dialer, "tcp", at.String()); err == nil {
			p.checked.Store(&at)
			return conn, nil
		}
	}
	return nil, fmt.Errorf("the sidecar does not listen on port %d", p.Number)
}

func ownedBy(uid uint32, at netip.AddrPort, listeners []Listener) (owned bool) {
	for _, l := range listeners {
		switch {
		case !l.Accepts(at):
		case l.UID == uid:
			owned = true
		// A socket on :: may be for IPv6 alone, and is so if the account has the port in IPv4.
		case l.At.Addr().Is4() == at.Addr().Is4():
			return false
		}
	}
	return owned
}
