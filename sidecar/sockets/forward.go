package sockets

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"
)

const (
	maxForwarded = 64
	// longestForward keeps idle callers from holding every place.
	longestForward = 5 * time.Minute
)

// Forward passes each connection to an address on to the port, until ctx ends or the address cannot be had.
func (p *Port) Forward(ctx context.Context, address string, listening func()) error {
	listener, err := p.Network.Listen(ctx, net.ListenConfig{}, address)
	if err != nil {
		return err
	}
	listening()
	var open sync.WaitGroup
	defer open.Wait()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for places := make(chan struct{}, maxForwarded); ; {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			time.Sleep(50 * time.Millisecond)
			continue
		}
		select {
		case places <- struct{}{}:
			open.Go(func() { p.carry(ctx, conn); <-places })
		default:
			_ = conn.Close()
		}
	}
}

func (p *Port) carry(ctx context.Context, caller net.Conn) {
	ctx, cancel := context.WithTimeout(ctx, longestForward)
	defer cancel()
	defer caller.Close()
	sidecar, err := p.dialLike(ctx, caller)
	if err != nil {
		return
	}
	defer sidecar.Close()
	context.AfterFunc(ctx, func() { _, _ = caller.Close(), sidecar.Close() })
	go func() {
		_, _ = io.Copy(sidecar, caller)
		if tcp, ok := sidecar.(*net.TCPConn); ok {
			_ = tcp.CloseWrite()
		}
	}()
	_, _ = io.Copy(caller, sidecar)
}

// dialLike never uses loopback for a caller that did not, since pilot-agent lets anyone on loopback stop it.
func (p *Port) dialLike(ctx context.Context, caller net.Conn) (net.Conn, error) {
	own, ownErr := netip.ParseAddrPort(caller.LocalAddr().String())
	peer, peerErr := netip.ParseAddrPort(caller.RemoteAddr().String())
	if err := errors.Join(ownErr, peerErr); err != nil {
		return nil, err
	}
	if peer.Addr().IsLoopback() {
		return p.dial(ctx, "", "")
	}
	at := netip.AddrPortFrom(own.Addr(), p.Number)
	if at.Addr().IsLoopback() || !ownedBy(p.UID, at, In(p.Network)) {
		return nil, fmt.Errorf("the sidecar does not listen at %s", at)
	}
	return p.Network.Dial(ctx, net.Dialer{Control: Mark}, "tcp", at.String())
}
