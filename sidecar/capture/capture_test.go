package capture_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab/netns"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/sidecar/capture"
)

func TestStagesAndExactRemoval(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	n.host.Shell("iptables -t nat -A POSTROUTING -s 10.2.0.0/24 -j MASQUERADE; nft 'add table inet theirs; add chain inet theirs c'")
	before := n.host.Firewall()
	full := rulesFor(t, everything(80), capture.Settings{})
	inbound := full
	inbound.Outbound = false

	n.keep(inbound).stop()
	n.expect(n.world, 0, "10.0.0.2:80", "inbound")
	n.expect(n.host, appUID, "10.64.0.9:80", "world")

	n.keep(full).stop()
	n.expect(n.host, appUID, "10.64.0.9:80", "outbound")
	once := n.host.Firewall()
	for _, metadata := range []string{"169.254.0.0/16", "fd00:ec2::/32", "fd20:ce::254", "168.63.129.16"} {
		if !strings.Contains(once, "daddr "+metadata+" accept") {
			t.Errorf("%s is not exempt in\n%s", metadata, once)
		}
	}

	// An agent that restarts knows only the inbound stage at first.
	n.keep(rulesFor(t, everything(443), capture.Settings{})).stop()
	n.expect(n.world, 0, "10.0.0.2:80", "application")
	n.keep(inbound).stop()
	if again := n.host.Firewall(); again != once {
		t.Errorf("after restarts the rules are\n%s\nwant\n%s", again, once)
	}

	for range 2 {
		n.host.Do(func() { programs.Check(t, capture.Remove(stateDir)) })
		if after := n.host.Firewall(); after != before {
			t.Errorf("after removal the rules are\n%s\nwant\n%s", after, before)
		}
	}
}

func TestSidecarCanDialFromItsIPv6Source(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	for _, setUp := range []string{"true", "ip address add ::6/128 dev lo"} {
		const list = "ip address show dev lo; ip -6 route show table all dev lo"
		n.host.Shell(setUp)
		before := n.host.Shell(list)
		for range 2 {
			n.keep(rulesFor(t, everything(80), capture.Settings{})).stop()
		}
		if got := n.reach(n.host, &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP("::6")}}, proxyUID, "[fd00::2]:80"); got != "application" {
			t.Errorf("the sidecar reached %s", got)
		}
		n.host.Do(func() { programs.Check(t, capture.Remove(stateDir)) })
		if after := n.host.Shell(list); after != before {
			t.Errorf("after %q and a removal the interface is\n%s\nwant\n%s", setUp, after, before)
		}
	}
}

func TestOpenConnectionsSurvive(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	ssh, _ := n.open(n.world, &net.Dialer{}, 0, "10.0.0.2:22")
	database, _ := n.open(n.host, &net.Dialer{}, appUID, "10.64.0.9:443")
	n.keep(rulesFor(t, everything(80), capture.Settings{})).stop()
	captured, _ := n.open(n.world, &net.Dialer{}, 0, "[fd00::2]:80")
	n.keep(rulesFor(t, everything(443), capture.Settings{})).stop()
	for _, conn := range []net.Conn{ssh, database, captured} {
		defer conn.Close()
		fmt.Fprint(conn, "x")
		if _, err := io.ReadFull(conn, make([]byte, 1)); err != nil {
			t.Error(err)
		}
	}
}

func TestReplacementOpensNoGap(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	n.keep(rulesFor(t, everything(80), capture.Settings{})).stop()
	ctx, cancel := context.WithCancel(t.Context())
	var calling sync.WaitGroup
	defer calling.Wait()
	defer cancel()
	calling.Go(func() {
		for ctx.Err() == nil && !t.Failed() {
			n.expect(n.world, 0, "10.0.0.2:80", "inbound")
		}
	})
	for port := range uint32(20) {
		n.keep(rulesFor(t, everything(80, 1000+port), capture.Settings{})).stop()
	}
}

func TestWithTheSidecarDead(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	k := n.keep(rulesFor(t, everything(22, 80), capture.Settings{
		ExcludeOutboundPorts: []uint16{2049}, ExcludeOutboundRanges: []netip.Prefix{netip.MustParsePrefix("10.64.1.0/24")},
		ExcludeInterfaces: []string{"virt+"}, ExcludeUsers: []string{"1001"},
	}))
	k.await("port 22 is not captured, because SSH uses it", true)
	n.stopSidecar()
	for _, closed := range []string{"10.0.0.2:80", "[fd00::2]:80"} {
		n.expect(n.world, 0, closed, "refused")
	}
	n.expect(n.host, 0, "10.64.0.9:443", "refused")
	n.expect(n.world, 0, "10.0.0.2:22", "application")
	n.expect(n.world, 0, "10.0.0.2:8080", "application")
	n.expect(n.guest, 0, "10.0.0.2:80", "application")
	n.expect(n.host, 0, "10.0.0.2:80", "application")
	for _, open := range []string{"10.64.0.9:53", "10.64.0.9:2049", "10.64.1.9:443", "169.254.77.1:80"} {
		n.expect(n.host, appUID, open, "world")
	}
	n.expect(n.host, 1001, "10.64.0.9:443", "world")
	if got := n.reach(n.host, capture.Dialer(), 0, "10.64.0.9:443"); got != "world" {
		t.Errorf("the agent reached %s", got)
	}
	n.host.Do(func() {
		conn, err := capture.Dialer().Resolver.Dial(t.Context(), "tcp", "10.64.0.9:443")
		programs.Check(t, err)
		conn.Close()
	})
}

func TestSSHIsSparedOnWhicheverPort(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	k := n.keep(rulesFor(t, everything(8080, 2222), capture.Settings{}))
	// A process named sshd holds the listening socket, as the real one does.
	socket, err := serve(n.host, "ssh", 0, 2222, "tcp4")[0].(*net.TCPListener).File()
	programs.Check(t, err)
	defer socket.Close()
	program := filepath.Join(t.TempDir(), "sshd")
	programs.Check(t, os.Symlink(programs.Need(t, "sh"), program))
	sshd := exec.Command(program)
	sshd.ExtraFiles = []*os.File{socket}
	input, err := sshd.StdinPipe()
	programs.Check(t, errors.Join(err, sshd.Start()))
	defer func() { programs.Check(t, errors.Join(input.Close(), sshd.Wait())) }()
	programs.Check(t, unix.SetNonblock(int(socket.Fd()), true)) // Passing it on made it block.
	k.await("port 2222 is not captured", true)
	n.expect(n.world, 0, "10.0.0.2:2222", "ssh")
	n.expect(n.world, 0, "10.0.0.2:8080", "inbound")
}

func TestFamilyThatTheSidecarDoesNotServe(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	n.stopSidecar()
	n.startSidecar("tcp4")
	n.keep(rulesFor(t, everything(80), capture.Settings{}))
	n.expect(n.host, appUID, "10.64.0.9:80", "outbound")
	n.expect(n.host, appUID, "[fd40::9]:80", "world")
	n.expect(n.world, 0, "[fd00::2]:80", "refused")
}

func TestRulesAreRestored(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	for _, damage := range []string{
		"flush ruleset",
		"flush chain ip6 onboarding-agent inbound",
		"insert rule ip onboarding-agent prerouting accept",
		"add table ip onboarding-agent { flags dormant; }",
	} {
		k := n.keep(rulesFor(t, everything(80), capture.Settings{}))
		want := n.host.Firewall()
		n.host.Shell("nft '" + damage + "'")
		k.await("the agent restored them", true)
		if got := n.host.Firewall(); got != want {
			t.Errorf("after %q the rules are\n%s", damage, got)
		}
		k.stop()
	}
}

func TestBlockingFirewallIsReported(t *testing.T) {
	t.Parallel()
	for _, iptables := range []string{"iptables-nft", "iptables-legacy"} {
		t.Run(iptables, func(t *testing.T) {
			t.Parallel()
			programs.Need(t, iptables)
			n := newNetwork(t)
			n.host.Shell(iptables + " -w -A INPUT -p tcp --syn ! --dport 80 -j DROP")
			k := n.keep(rulesFor(t, everything(80), capture.Settings{}))
			for range 2 {
				for from, address := range map[*netns.Namespace]string{n.world: "10.0.0.2:80", n.host: "10.64.0.9:80"} {
					if _, err := from.Dial(&net.Dialer{Timeout: 300 * time.Millisecond}, appUID, address); err == nil {
						t.Fatal("the firewall let a connection in")
					}
				}
			}
			k.await("destination port 15006; allow", true)
			k.await("port 15001 of the loopback address; allow", true)
			n.host.Shell(iptables + " -w -I INPUT -p tcp -m multiport --dports 15001,15006 -j ACCEPT")
			n.expect(n.world, 0, "10.0.0.2:80", "inbound")
			n.expect(n.host, appUID, "10.64.0.9:80", "outbound")
			k.await("firewall", false)
		})
	}
}

func TestOtherNATRules(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	k := n.keep(rulesFor(t, everything(80), capture.Settings{}))
	n.host.Shell("iptables -t nat -A PREROUTING -p tcp -m multiport --dports 80,81 -j REDIRECT --to-ports 8080")
	n.expect(n.world, 0, "10.0.0.2:80", "inbound")
	n.expect(n.world, 0, "10.0.0.2:81", "application")
	k.await("NAT chain", false)
	n.host.Shell("iptables-nft -t nat -N ISTIO_OUTPUT; nft 'add table inet early; add chain inet early c { type nat hook prerouting priority -150; }'")
	k.await(`NAT chain "c" of table "early" runs before capture`, true)
	k.await("Istio's own capture rules", true)
}

func TestSidecarReachesAPortThatDockerPublishes(t *testing.T) {
	t.Parallel()
	const publish = `for chain in PREROUTING OUTPUT; do
		iptables -t nat -A $chain ! -d 127.0.0.0/8 -m addrtype --dst-type LOCAL -p tcp --dport 8080 -j DNAT --to 10.2.0.1:8080; done;`
	for name, c := range map[string]struct{ setUp, want string }{
		// The host's own listener stands for docker-proxy.
		"with the userland proxy": {publish, "application"},
		"without it": {publish + `echo 1 >/proc/sys/net/ipv4/conf/virt0/route_localnet
			iptables -t nat -A POSTROUTING -o virt0 -m addrtype --src-type LOCAL -j MASQUERADE`, "container"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNetwork(t)
			serve(n.guest, "container", 0, 8080, "tcp4")
			n.host.Shell(c.setUp + "\niptables -t nat -A OUTPUT -p tcp --dport 81 -j REDIRECT --to-ports 9090")
			n.keep(rulesFor(t, everything(81, 8080), capture.Settings{}))
			n.expect(n.world, 0, "10.0.0.2:8080", "inbound")
			// Probes take the same path, with the agent's mark.
			for uid, dialer := range map[int]*net.Dialer{proxyUID: {}, 0: capture.Dialer()} {
				dialer.LocalAddr, dialer.Timeout = &net.TCPAddr{IP: net.ParseIP("127.0.0.6")}, 10*time.Second
				for address, want := range map[string]string{"10.0.0.2:8080": c.want, "10.0.0.2:81": "application"} {
					conn, err := n.host.Dial(dialer, uid, address)
					programs.Check(t, err)
					var got string
					_, err = fmt.Fscan(conn, &got)
					conn.Close()
					if got != want {
						t.Errorf("user %d reached %q at %s, want %s: %v", uid, got, address, want, err)
					}
				}
			}
		})
	}
}

func TestLimitsAndBadSettings(t *testing.T) {
	t.Parallel()
	// Every list is as long as the plane allows, and the host's own take the rest.
	many, own := everything(), capture.Settings{}
	many.OutboundRanges = nil
	for i := range uint32(256) {
		many.InboundPorts = append(many.InboundPorts, 20000+i)
		many.OutboundPorts = append(many.OutboundPorts, 21000+i)
		many.ExcludeOutboundPorts = append(many.ExcludeOutboundPorts, 22000+i)
		many.OutboundRanges = append(many.OutboundRanges, fmt.Sprintf("10.64.%d.0/24", i))
		many.ExcludeOutboundRanges = append(many.ExcludeOutboundRanges, fmt.Sprintf("10.65.%d.0/24", i))
		many.ExcludeInterfaces = append(many.ExcludeInterfaces, fmt.Sprint("spared", i))
		many.VirtualInterfaces = append(many.VirtualInterfaces, fmt.Sprint("guest", i), fmt.Sprint("tap", i))
	}
	var tooMany []uint32
	for i := range uint16(2040) {
		own.ExcludeOutboundPorts = append(own.ExcludeOutboundPorts, 30000+i)
		tooMany = append(tooMany, 1+uint32(i), 5000+uint32(i), 10000+uint32(i))
	}
	for want, group := range map[string]*onboardingv1.Capture{
		"70000 is not a port":   {ExcludeOutboundPorts: []uint32{70000}},
		"10.0.0.0/33":           {OutboundRanges: []string{"10.0.0.0/33"}},
		"not an interface name": {ExcludeInterfaces: []string{"a-very-long-interface"}},
		"the limit is 4096":     {InboundPorts: tooMany},
		"not in /etc/passwd":    {},
	} {
		var host capture.Host
		if strings.Contains(want, "passwd") {
			host.Settings.ExcludeUsers = []string{"no such user"}
		}
		if _, err := capture.NewRules(group, host); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	n := newNetwork(t)
	n.keep(rulesFor(t, many, own)).stop()
	n.expect(n.world, 0, "10.0.0.2:20255", "inbound")
	n.expect(n.host, appUID, "10.64.255.9:80", "outbound")
	n.keep(rulesFor(t, everything(), capture.Settings{})).await("the group declares no ports", true)
}

func dropCapabilities() error {
	var keepOnlySysAdmin [2]unix.CapUserData
	keepOnlySysAdmin[0].Effective, keepOnlySysAdmin[0].Permitted = 1<<unix.CAP_SYS_ADMIN, 1<<unix.CAP_SYS_ADMIN
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &keepOnlySysAdmin[0])
}

// hideNetfilter makes the thread's socket calls answer as a kernel without netfilter's netlink does.
func hideNetfilter() error {
	const load, unless, answer = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
	const callNumber, thirdArgument = 0, 32
	filter := []unix.SockFilter{
		{Code: load, K: callNumber}, {Code: unless, K: unix.SYS_SOCKET, Jf: 3},
		{Code: load, K: thirdArgument}, {Code: unless, K: unix.NETLINK_NETFILTER, Jf: 1},
		{Code: answer, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPROTONOSUPPORT)}, {Code: answer, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}

func TestWhatIsMissingIsNamed(t *testing.T) {
	for want, hobble := range map[string]func() error{"CAP_NET_ADMIN": dropCapabilities, "no nftables": hideNetfilter} {
		t.Run(want, func(t *testing.T) {
			host, rules := netns.New(t), rulesFor(t, everything(80), capture.Settings{})
			before := host.Firewall()
			var status capture.Status
			var hobbled sync.WaitGroup
			hobbled.Go(func() {
				runtime.LockOSThread() // The thread ends with the goroutine.
				host.Do(func() {
					programs.Check(t, hobble())
					ctx, cancel := context.WithCancel(t.Context())
					capture.Keep(ctx, rules, func(s capture.Status) { status = s; cancel() })
					if check, remove := capture.Check(), capture.Remove(stateDir); fmt.Sprint(check) != fmt.Sprint(status.Err) || remove != nil {
						t.Errorf("Check gave %v and Remove gave %v", check, remove)
					}
				})
			})
			hobbled.Wait()
			if got := fmt.Sprint(status.Err); !strings.Contains(got, want) || !strings.Contains(got, "interceptionMode: NONE") || host.Firewall() != before {
				t.Errorf("got %s, and rules\n%s", got, host.Firewall())
			}
		})
	}
}
