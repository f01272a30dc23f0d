package main

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/netip"
	"slices"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listener "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"golang.org/x/sys/unix"

	"mesh.internal/onboarding/lab/report"
)

// captures reports whether a listener is one to which the firewall redirects.
func captures(l *listener.Listener) bool {
	return l.GetUseOriginalDst().GetValue() || slices.ContainsFunc(l.GetListenerFilters(), func(filter *listener.ListenerFilter) bool {
		return filter.GetName() == "envoy.filters.listener.original_dst"
	})
}

// bindCapturingListeners needs p.mu. The other listeners stay unbound, so that
// hosts in explicit mode can share a network namespace.
func (p *proxy) bindCapturingListeners() error {
	for name, each := range p.listeners.byName {
		if !captures(each) {
			continue
		}
		addresses := []*core.Address{each.GetAddress()}
		for _, more := range each.GetAdditionalAddresses() {
			addresses = append(addresses, more.GetAddress())
		}
		for _, address := range addresses {
			if err := p.bind(name, address); err != nil {
				return fmt.Errorf("listener %s: %w", name, err)
			}
		}
	}
	return nil
}

func (p *proxy) bind(name string, address *core.Address) error {
	at := hostPort(address)
	if p.bound[at] != nil {
		return nil
	}
	network := "tcp6"
	if socket := address.GetSocketAddress(); net.ParseIP(socket.GetAddress()).To4() != nil {
		network = "tcp4"
	} else if socket.GetIpv4Compat() {
		network = "tcp"
	}
	socket, err := net.Listen(network, at)
	if err != nil {
		return err
	}
	p.bound[at] = socket
	go func() {
		for {
			conn, err := socket.Accept()
			if err != nil {
				log.Fatalf("listener %s: %v", name, err)
			}
			destination, err := originalDestination(conn.(*net.TCPConn))
			if err != nil {
				log.Printf("listener %s: cannot read the original destination: %v", name, err)
			} else {
				_ = json.NewEncoder(conn).Encode(report.Captured{Listener: name, Destination: destination.String()})
			}
			conn.Close()
		}
	}()
	return nil
}

// originalDestination reads SO_ORIGINAL_DST. Package unix has no call for it,
// so this borrows two whose results are large enough for a socket address.
func originalDestination(conn *net.TCPConn) (destination netip.AddrPort, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return destination, err
	}
	controlErr := raw.Control(func(fd uintptr) {
		if conn.LocalAddr().(*net.TCPAddr).IP.To4() != nil {
			var got *unix.IPv6Mreq
			if got, err = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST); err == nil {
				destination = netip.AddrPortFrom(netip.AddrFrom4([4]byte(got.Multiaddr[4:])), binary.BigEndian.Uint16(got.Multiaddr[2:]))
			}
			return
		}
		var got *unix.IPv6MTUInfo
		if got, err = unix.GetsockoptIPv6MTUInfo(int(fd), unix.SOL_IPV6, unix.SO_ORIGINAL_DST); err == nil {
			port := binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, got.Addr.Port))
			destination = netip.AddrPortFrom(netip.AddrFrom16(got.Addr.Addr), port)
		}
	})
	if controlErr != nil {
		return destination, controlErr
	}
	return destination, err
}
