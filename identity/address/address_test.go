package address_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"testing"
	"time"

	"mesh.internal/onboarding/identity/address"
	"mesh.internal/onboarding/lab/netns"
)

// host returns a namespace with interfaces eth0, eth1 and docker0, set up by script.
func host(t *testing.T, script string) *netns.Namespace {
	t.Helper()
	n := netns.New(t)
	n.Shell(`ip link add docker0 type bridge; ip link add eth0 type veth peer name eth1
		for name in docker0 eth0 eth1; do ip link set $name up; done
		add() { name=$1; shift; ip address add dev $name "$@"; }
		add docker0 172.17.0.1/16; add eth0 169.254.7.7/16; add lo 10.9.9.9/32
		` + script)
	return n
}

func TestChoice(t *testing.T) {
	patterns := func(text string) []*regexp.Regexp { return []*regexp.Regexp{regexp.MustCompile(text)} }
	const two = "add eth0 10.0.0.2/24; add eth1 10.1.0.2/24;"
	for name, c := range map[string]struct {
		script, want string
		filter       address.Filter
	}{
		"link-local, loopback and bridge only": {want: "[]"},
		"no route":                             {script: two, want: "[10.0.0.2 10.1.0.2]"},
		"the default route":                    {script: two + "ip route add default via 10.1.0.1", want: "[10.1.0.2 10.0.0.2]"},
		"the better default route":             {script: two + "ip route add default via 10.0.0.1 metric 9; ip route add default via 10.1.0.1 metric 5", want: "[10.1.0.2 10.0.0.2]"},
		"a route with two hops":                {script: two + "ip route add default nexthop via 10.1.0.1 nexthop via 10.1.0.3", want: "[10.1.0.2 10.0.0.2]"},
		"a bridge that leads out":              {script: two + "ip route add default via 172.17.0.9", want: "[172.17.0.1 10.0.0.2 10.1.0.2]"},
		"an interface that is down":            {script: two + "ip link set eth0 down", want: "[10.1.0.2]"},
		"aliases and floating addresses":       {script: "add eth0 10.0.0.9/24; add eth0 10.0.0.3/24; add eth0 10.0.0.1/32", want: "[10.0.0.9 10.0.0.1 10.0.0.3]"},
		"point to point":                       {script: "add eth0 10.0.0.2 peer 10.0.0.1", want: "[10.0.0.2]"},
		"IPv4 first":                           {script: "add eth0 fd00::2/64; add eth1 10.1.0.2/24", want: "[10.1.0.2 fd00::2]"},
		"IPv6 with the only route":             {script: "add eth0 fd00::2/64; add eth1 10.1.0.2/24; ip route add default via fd00::1", want: "[fd00::2 10.1.0.2]"},
		"IPv6 only, without privacy addresses": {
			script: "echo 2 >/proc/sys/net/ipv6/conf/eth0/use_tempaddr; add eth0 fd00::ffff:ffff:ffff:2/64 mngtmpaddr; add eth0 fd00::1/64 preferred_lft 0; ip address | grep -q temporary",
			want:   "[fd00::ffff:ffff:ffff:2]",
		},
		"exclude":          {script: two, filter: address.Filter{Exclude: patterns("0$")}, want: "[10.1.0.2]"},
		"include a bridge": {script: two, filter: address.Filter{Include: patterns("0$"), Exclude: patterns("eth")}, want: "[172.17.0.1]"},
	} {
		t.Run(name, func(t *testing.T) {
			host(t, c.script).Do(func() {
				ips, err := address.List(c.filter)
				if fmt.Sprint(ips) != c.want || errors.Is(err, address.ErrNone) != (c.want == "[]") {
					t.Errorf("got %v, %v; want %s", ips, err, c.want)
				}
			})
		})
	}
}

func TestWatchFollowsChanges(t *testing.T) {
	n := host(t, "")
	ctx, cancel := context.WithCancel(t.Context())
	reports, done := make(chan string, 100), make(chan error)
	go n.Do(func() {
		done <- address.Watch(ctx, address.Filter{}, func(ips []netip.Addr) { reports <- fmt.Sprint(ips) })
	})
	for _, step := range [][2]string{
		{"true", "[]"},
		{"ip address add 10.0.0.2/24 dev eth0", "[10.0.0.2]"},
		{"ip address add 172.18.0.1/16 dev docker0; ip address add 10.1.0.2/24 dev eth1", "[10.0.0.2 10.1.0.2]"},
		{"ip route add default via 10.1.0.1", "[10.1.0.2 10.0.0.2]"},
		{"ip link set eth1 down", "[10.0.0.2]"},
	} {
		n.Shell(step[0])
		select {
		case got := <-reports:
			if got != step[1] {
				t.Errorf("after %q got %s, want %s", step[0], got, step[1])
			}
		case <-time.After(time.Minute):
			t.Errorf("%q went unnoticed", step[0])
		}
	}
	cancel()
	if err := <-done; err != nil {
		t.Error(err)
	}
}

func TestOnlyPublicAddressesAreOnTheInternet(t *testing.T) {
	var ips []netip.Addr
	for _, text := range []string{"10.0.0.2", "100.64.0.2", "203.0.113.2", "fd00::2"} {
		ips = append(ips, netip.MustParseAddr(text))
	}
	var got []string
	for _, a := range address.Typed(ips) {
		got = append(got, a.GetIp()+" "+a.GetType().String())
	}
	if want := []string{"10.0.0.2 TYPE_VPC", "100.64.0.2 TYPE_VPC", "203.0.113.2 TYPE_VPC", "fd00::2 TYPE_VPC", "203.0.113.2 TYPE_INTERNET"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
