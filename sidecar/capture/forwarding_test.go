package capture_test

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"mesh.internal/onboarding/lab/netns"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/sidecar/capture"
)

func oneWorkload() capture.Workload {
	return capture.Workload{Number: 2, Forwards: []capture.Forward{{HostPort: 8080, Port: 80}}, LoopbackPorts: []uint16{5432}}
}

func keepForwarding(t *testing.T, host *netns.Namespace, k *capture.Forwarding) (drops capture.Drops) {
	t.Helper()
	var err error
	host.Do(func() { drops, err = k.Keep([]capture.Workload{oneWorkload()}, nil) })
	programs.Check(t, err)
	return drops
}

// A write wakes the watcher, so a table that never reads back as it was written is written for ever.
func TestWorkloadTablesAreWrittenOnlyWhenTheyDiffer(t *testing.T) {
	programs.Need(t, "nft")
	host, inside := netns.New(t), netns.New(t)
	keep := func() string {
		keepForwarding(t, host, new(capture.Forwarding))
		var err error
		inside.Do(func() { err = oneWorkload().Isolate(1337, []netip.Addr{netip.MustParseAddr("127.0.0.53")}) })
		programs.Check(t, err)
		return host.Shell("nft --handle list ruleset") + inside.Shell("nft --handle list ruleset")
	}
	if first, second := keep(), keep(); first != second {
		t.Errorf("the tables were\n%s\nand then\n%s", first, second)
	}
	whole := host.Shell("nft list ruleset")
	host.Shell("nft flush chain ip onboarding-agent-workloads neighbours")
	keep()
	if now := host.Shell("nft list ruleset"); now != whole {
		t.Errorf("after a flush of one chain the table is\n%s\nwant\n%s", now, whole)
	}
}

func TestForwardingNoticesWhatAFirewallDrops(t *testing.T) {
	programs.Need(t, "nft")
	for rule, want := range map[string]capture.Drops{
		"accept":                     {},
		"drop":                       {Dropped: true, CallsDropped: true},
		"ct status dnat drop":        {Dropped: true},
		"ct status ! dnat,snat drop": {CallsDropped: true},
	} {
		host, inside, outside := netns.New(t), netns.New(t), netns.New(t)
		netns.Connect(netns.End{In: host, Interface: oneWorkload().Link(), Addresses: []string{"169.254.77.1/24"}}, netns.End{In: inside, Interface: "eth0", Addresses: []string{"169.254.77.2/24"}})
		netns.Connect(netns.End{In: host, Interface: "eth0", Addresses: []string{"10.1.0.2/24"}}, netns.End{In: outside, Interface: "eth0", Addresses: []string{"10.1.0.1/24"}})
		inside.Shell("ip route add default via 169.254.77.1")
		host.Shell("echo 1 >/proc/sys/net/ipv4/ip_forward; nft 'add table ip theirs; add chain ip theirs c { type filter hook forward priority 10; }; add rule ip theirs c ct state new " + rule + "'")
		var k capture.Forwarding
		keepForwarding(t, host, &k)
		// Nothing listens, so what gets through is refused.
		for range 2 {
			_, _ = outside.Dial(&net.Dialer{Timeout: 200 * time.Millisecond}, 0, "10.1.0.2:8080")
			_, _ = inside.Dial(&net.Dialer{Timeout: 200 * time.Millisecond}, 0, "10.1.0.1:80")
		}
		if got := keepForwarding(t, host, &k); got != want {
			t.Errorf("beside the rule %q: got %+v, want %+v", rule, got, want)
		}
	}
}
