package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"mesh.internal/onboarding/lab/netns"
	"mesh.internal/onboarding/lab/process"
)

// route is the way that a connection takes in a site.
type route string

const (
	refused     route = "nowhere"
	direct      route = "straight to the server"
	viaInbound  route = "through the server's sidecar"
	viaOutbound route = "through the caller's sidecar"
)

// answer serves HTTP at each address, and tells every caller both ends of the connection that it got.
func (s *site) answer(in *netns.Namespace, addresses ...string) {
	server := &http.Server{Protocols: new(http.Protocols), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "ends %s %s\n", r.RemoteAddr, r.Context().Value(http.LocalAddrContextKey))
	})}
	// Envoy speaks HTTP/2 to a port whose name is grpc.
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	s.t.Cleanup(func() { server.Close() })
	for _, address := range addresses {
		listener := listenIn(in, address)
		go func() { _ = server.Serve(listener) }()
	}
}

// routeOf makes a call as root, and returns its route and the address at which it arrived.
func (s *site) routeOf(from *netns.Namespace, address string) (took route, arrived string, err error) {
	// The kernel gives no connection of Envoy's a port this low.
	s.calls++
	own := uint16(10000 + s.calls)
	conn, err := from.Dial(&net.Dialer{Timeout: process.Patience, LocalAddr: &net.TCPAddr{Port: int(own)}}, 0, address)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return refused, address, nil
	}
	if err != nil {
		return "", "", err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(process.Patience))
	fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n", address)
	response, err := io.ReadAll(conn)
	_, ends, _ := strings.Cut(string(response), "ends ")
	var source string
	if _, scanErr := fmt.Sscan(ends, &source, &arrived); scanErr != nil {
		return "", "", errors.Join(fmt.Errorf("%s answered %q", address, response), err)
	}
	switch caller := netip.MustParseAddrPort(source); {
	case caller.Addr().String() == "127.0.0.6" || caller.Addr().String() == "::6":
		return viaInbound, arrived, nil
	case caller.Port() != own:
		return viaOutbound, arrived, nil
	}
	return direct, arrived, nil
}

func (s *site) checkRoute(from *netns.Namespace, address string, want route) error {
	took, arrived, err := s.routeOf(from, address)
	if err == nil && (took != want || arrived != address) {
		err = fmt.Errorf("a connection to %s went %s, and arrived at %s; want it to go %s", address, took, arrived, want)
	}
	return err
}

func (s *site) expectRoute(from *netns.Namespace, address string, want route) {
	s.t.Helper()
	s.Check(s.checkRoute(from, address, want))
}

func (s *site) awaitRoute(from *netns.Namespace, address string, want route) {
	s.t.Helper()
	s.Eventually("connections to go "+string(want), func() error { return s.checkRoute(from, address, want) })
}
