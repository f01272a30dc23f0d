// Package relay gives one of a host's several workloads what its network namespace cuts it off from: the host's
// nameservers, with the mesh's names added, and listed ports of the host's loopback. systemd opens the sockets inside
// the namespace, and runs this outside it with no privileges. It is not part of the daemon, so that an upgrade cuts no connection.
package relay

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// The relay's ports on the workload's loopback. onboarding-relay@.socket names them too.
const (
	DNSPort        = 15061
	SidecarDNSPort = 15062
	LoopbackPort   = 15063
)

// maxConnections bounds the open connections of each TCP port.
const maxConnections = 4096

// Localhost is the one address of the host's loopback that a workload can reach.
func Localhost() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }

// Dir is a workload's state directory. A relay outlasts an upgrade, so its files there keep their format.
type Dir string

// HostsFile has the mesh's names.
func (d Dir) HostsFile() string { return filepath.Join(string(d), "hosts") }

func (d Dir) portsFile() string { return filepath.Join(string(d), "loopback-ports") }

// Allow lists the ports of the host's loopback that the relay may dial.
func (d Dir) Allow(ports []uint16) error {
	var text []byte
	for _, port := range ports {
		text = fmt.Appendln(text, port)
	}
	if have, _ := os.ReadFile(d.portsFile()); bytes.Equal(have, text) {
		return nil
	}
	return renameio.WriteFile(d.portsFile(), text, 0o644, renameio.WithTempDir(string(d)), renameio.WithStaticPermissions(0o644))
}

// Serve answers on some sockets until ctx ends.
func (d Dir) Serve(ctx context.Context, sockets []*os.File) error {
	if len(sockets) == 0 {
		return errors.New("the relay got no sockets; it is for onboarding-relay@.socket to start")
	}
	names := &names{path: d.HostsFile()}
	for _, socket := range sockets {
		if listener, err := net.FileListener(socket); err == nil && portOf(listener.Addr()) == LoopbackPort {
			go accept(listener, func(conn *net.TCPConn) { d.carry(ctx, conn) })
		} else if err == nil {
			go accept(listener, newResolver(names, listener.Addr()).serveStream)
		} else if queries, err := net.FilePacketConn(socket); err == nil {
			go newResolver(names, queries.LocalAddr()).servePackets(queries)
		} else {
			return err
		}
	}
	<-ctx.Done()
	return nil
}

func portOf(address net.Addr) uint16 {
	at, _ := netip.ParseAddrPort(address.String())
	return at.Port()
}

func accept(listener net.Listener, serve func(*net.TCPConn)) {
	for places := make(chan struct{}, maxConnections); ; {
		places <- struct{}{}
		conn, err := listener.Accept()
		go func() {
			defer func() { <-places }()
			if tcp, ok := conn.(*net.TCPConn); ok {
				defer tcp.Close()
				serve(tcp)
			}
		}()
		if err != nil {
			// Out of descriptors, most likely: some will come free.
			time.Sleep(50 * time.Millisecond)
		}
	}
}

// carry joins a connection to the port of the host's loopback that the workload dialled, if that is listed.
func (d Dir) carry(ctx context.Context, caller *net.TCPConn) {
	port := originalPort(caller)
	listed, _ := os.ReadFile(d.portsFile())
	if !slices.Contains(strings.Fields(string(listed)), strconv.Itoa(int(port))) {
		return
	}
	server, err := (&net.Dialer{Timeout: 10 * time.Second}).DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(Localhost(), port))
	if err != nil {
		// A reset is the nearest thing to a refusal.
		_ = caller.SetLinger(0)
		return
	}
	defer server.Close()
	var both sync.WaitGroup
	for _, ends := range [][2]*net.TCPConn{{server, caller}, {caller, server}} {
		both.Go(func() {
			if _, err := io.Copy(ends[0], ends[1]); err != nil {
				_, _ = caller.Close(), server.Close()
			}
			_ = ends[0].CloseWrite()
		})
	}
	both.Wait()
}

// originalPort returns where a connection went before it was redirected, or 0.
func originalPort(conn *net.TCPConn) (port uint16) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			// The answer is a sockaddr_in, which this call's type has room for.
			if address, err := unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST); err == nil { //nolint:gosec // A descriptor fits.
				port = binary.BigEndian.Uint16(address.Multiaddr[2:])
			}
		})
	}
	return port
}
