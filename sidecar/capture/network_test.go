package capture_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab/netns"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/sidecar/capture"
)

const proxyUID, appUID = 1337, 1000

const stateDir = "/state/first agent"

// network is a host with two links to a world that answers at many addresses,
// and one to a guest, such as a container, for which it routes.
type network struct {
	t                  *testing.T
	host, world, guest *netns.Namespace
	sidecar            []net.Listener
}

func newNetwork(t *testing.T) *network {
	t.Helper()
	programs.Need(t, "nft")
	n := &network{t: t, host: netns.New(t), world: netns.New(t), guest: netns.New(t)}
	for i, far := range []*netns.Namespace{n.world, n.world, n.guest} {
		name := []string{"eth0", "eth1", "virt0"}[i]
		end := func(in *netns.Namespace, last int) netns.End {
			return netns.End{In: in, Interface: name, Addresses: []string{fmt.Sprintf("10.%d.0.%d/24", i, last), fmt.Sprintf("fd0%d::%d/64", i, last)}}
		}
		netns.Connect(end(n.host, 2), end(far, 1))
	}
	n.world.Shell(`echo 1 >/proc/sys/net/ipv6/ip_nonlocal_bind
		for range in 10.64.0.0/10 fd40::/12 169.254.77.0/24; do ip route add local $range dev lo; done
		ip route add 10.2.0.0/24 via 10.0.0.2; ip route add fd02::/64 via fd00::2`)
	n.guest.Shell("ip route add default via 10.2.0.2; ip route add default via fd02::2")
	n.host.Shell(`echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
		ip route add default via 10.0.0.1; ip route add default via fd00::1
		ip route add 10.96.0.0/11 via 10.1.0.1; ip route add fd48::/13 via fd01::1`)
	for _, port := range ports() {
		serve(n.host, "application", 0, port, "tcp4", "tcp6")
		serve(n.world, "world", 0, port, "tcp4", "tcp6")
	}
	n.startSidecar("tcp4", "tcp6")
	return n
}

func ports() []uint32 { return []uint32{22, 53, 80, 443, 2049, 8080, 9090} }

func (n *network) startSidecar(families ...string) {
	n.sidecar = append(serve(n.host, "outbound", proxyUID, 15001, families...), serve(n.host, "inbound", proxyUID, 15006, families...)...)
}

func (n *network) stopSidecar() {
	for _, listener := range n.sidecar {
		listener.Close()
	}
}

// serve answers each connection with a name and the original destination, and then echoes.
func serve(in *netns.Namespace, name string, uid int, port uint32, families ...string) (listeners []net.Listener) {
	for _, family := range families {
		var listener net.Listener
		in.Do(func() { netns.AsUser(uid, func() { listener = in.Listen(family, fmt.Sprint(":", port)) }) })
		listeners = append(listeners, listener)
		go func() {
			for {
				conn, err := listener.Accept()
				if err != nil {
					return
				}
				go func() {
					defer conn.Close()
					fmt.Fprintln(conn, name, originalDestination(conn.(*net.TCPConn)))
					_, _ = io.Copy(conn, conn)
				}()
			}
		}()
	}
	return listeners
}

// originalDestination asks the kernel as Envoy does.
func originalDestination(conn *net.TCPConn) netip.AddrPort {
	destination := netip.MustParseAddrPort(conn.LocalAddr().String())
	level, from, to := unix.SOL_IP, 4, 8
	if destination.Addr().Is6() {
		level, from, to = unix.SOL_IPV6, 8, 24
	}
	raw, _ := conn.SyscallConn()
	_ = raw.Control(func(fd uintptr) {
		var address [unix.SizeofSockaddrInet6]byte
		size := uint32(len(address))
		if _, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, fd, uintptr(level), unix.SO_ORIGINAL_DST, uintptr(unsafe.Pointer(&address)), uintptr(unsafe.Pointer(&size)), 0); errno == 0 {
			ip, _ := netip.AddrFromSlice(address[from:to])
			destination = netip.AddrPortFrom(ip, uint16(address[2])<<8|uint16(address[3]))
		}
	})
	return destination
}

// open connects and returns who answered, or "refused".
func (n *network) open(from *netns.Namespace, dialer *net.Dialer, uid int, address string) (net.Conn, string) {
	n.t.Helper()
	dialer.Timeout = time.Minute
	conn, err := from.Dial(dialer, uid, address)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return nil, "refused"
	}
	if err != nil {
		n.t.Fatal(err)
	}
	_ = conn.SetDeadline(time.Now().Add(process.Patience))
	line, err := bufio.NewReader(conn).ReadString('\n')
	name, destination, _ := strings.Cut(strings.TrimSpace(line), " ")
	if err != nil || destination != address {
		n.t.Fatalf("a connection to %s gave %q, %v", address, line, err)
	}
	return conn, name
}

func (n *network) reach(from *netns.Namespace, dialer *net.Dialer, uid int, address string) string {
	n.t.Helper()
	conn, name := n.open(from, dialer, uid, address)
	if conn != nil {
		conn.Close()
	}
	return name
}

func (n *network) expect(from *netns.Namespace, uid int, address, want string) {
	n.t.Helper()
	if got := n.reach(from, &net.Dialer{}, uid, address); got != want {
		n.t.Errorf("user %d reached %s at %s, want %s", uid, got, address, want)
	}
}

func everything(inbound ...uint32) *onboardingv1.Capture {
	return &onboardingv1.Capture{InboundPorts: inbound, OutboundRanges: []string{"0.0.0.0/0", "::/0"}}
}

func rulesFor(t *testing.T, group *onboardingv1.Capture, own capture.Settings) capture.Rules {
	t.Helper()
	rules, err := capture.NewRules(group, capture.Host{StateDir: stateDir, ProxyUID: proxyUID, ProxyPorts: []uint16{15000, 15020}, Settings: own})
	if err != nil {
		t.Fatal(err)
	}
	rules.Outbound = true
	return rules
}

// keeper is a running capture.Keep.
type keeper struct {
	t      *testing.T
	status atomic.Pointer[capture.Status]
	stop   func()
}

// keep returns once the rules are in force.
func (n *network) keep(rules capture.Rules) *keeper {
	n.t.Helper()
	ctx, cancel := context.WithCancel(n.t.Context())
	var running sync.WaitGroup
	k := &keeper{t: n.t, stop: func() { cancel(); running.Wait() }}
	n.t.Cleanup(k.stop)
	running.Go(func() {
		n.host.Do(func() { capture.Keep(ctx, rules, func(s capture.Status) { k.status.Store(&s) }) })
	})
	k.await("", true)
	return k
}

// await waits for a status with no error whose warnings hold text, or do not.
func (k *keeper) await(text string, present bool) {
	k.t.Helper()
	if err := process.Await(k.t.Context(), func(context.Context) error {
		status := k.status.Load()
		if status != nil && status.Err != nil {
			k.t.Fatal(status.Err)
		}
		if status == nil || strings.Contains(fmt.Sprint(status.Warnings), text) != present {
			return fmt.Errorf("waiting on %q, the status is %v", text, status)
		}
		return nil
	}); err != nil {
		k.t.Fatal(err)
	}
}
