package cloudmock

import (
	"context"
	"net"
	"net/http"
)

// Dial connects to the metadata service in memory, whatever the address. Time
// can then pass in a synctest bubble, as it cannot while a socket is open.
func (i *Instance) Dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	i.mu.Lock()
	i.pipes = append(i.pipes, server)
	i.mu.Unlock()
	// Serve returns after the one connection, which it goes on serving.
	_ = (&http.Server{Handler: i}).Serve(&oneConnection{conn: server})
	return fromAddress{client, &net.TCPAddr{IP: net.ParseIP(i.VM().PrivateIP)}}, nil
}

// fromAddress comes from the VM's primary address, the only one that Azure's metadata service answers.
type fromAddress struct {
	net.Conn
	local net.Addr
}

func (c fromAddress) LocalAddr() net.Addr { return c.local }

type oneConnection struct {
	conn     net.Conn
	accepted bool
}

func (l *oneConnection) Accept() (net.Conn, error) {
	if l.accepted {
		return nil, net.ErrClosed
	}
	l.accepted = true
	return l.conn, nil
}

func (l *oneConnection) Close() error   { return nil }
func (l *oneConnection) Addr() net.Addr { return l.conn.LocalAddr() }
