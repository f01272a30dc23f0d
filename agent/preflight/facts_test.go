package preflight

import (
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"mesh.internal/onboarding/lab/netns"
	"mesh.internal/onboarding/lab/programs"
)

func gatherIn(t *testing.T, host *netns.Namespace) (facts Facts) {
	t.Helper()
	before := host.Firewall()
	host.Do(func() { facts = Gather(t.Context()) })
	if after := host.Firewall(); after != before {
		t.Errorf("the firewall changed from\n%s\nto\n%s", before, after)
	}
	return facts
}

func TestListenersComeFromTheKernel(t *testing.T) {
	host := netns.New(t)
	host.Listen("tcp4", "0.0.0.0:5432")
	host.Listen("tcp4", "127.0.0.1:6379")
	host.Listen("tcp6", "[::1]:6379")
	name, err := os.ReadFile("/proc/self/comm")
	programs.Check(t, err)
	program := strings.TrimSpace(string(name))

	facts := gatherIn(t, host)
	if want := []Listener{listening("0.0.0.0:5432", program), listening("127.0.0.1:6379", program), listening("[::1]:6379", program)}; !slices.Equal(facts.Listeners, want) {
		t.Errorf("got %v, want %v", facts.Listeners, want)
	}
	if facts.Conntrack.Sockets < 3 || facts.Conntrack.Entries != 0 || !strings.HasPrefix(facts.Glibc, "2.") {
		t.Errorf("got %+v and glibc %q", facts.Conntrack, facts.Glibc)
	}
}

func TestFirewallsComeFromTheKernel(t *testing.T) {
	input := func(table, body string) string {
		return "nft 'table inet " + table + " { chain in { type filter hook input priority 0; " + body + " }; }'"
	}
	for script, want := range map[string]Firewall{
		input("idle", ""):                                            {},
		input("onboarding-agent", "counter;"):                        {},
		input("mine", "policy drop;"):                                {Filters: []string{"nftables table mine"}},
		input("firewalld", "tcp dport 22 accept; reject;"):           {Filters: []string{"firewalld"}},
		"iptables-nft -A INPUT -p tcp --dport 80 -j REJECT":          {Filters: []string{"iptables"}},
		"iptables-nft -P FORWARD DROP":                               {},
		"iptables-nft -N ufw-user-input; iptables-nft -P INPUT DROP": {Filters: []string{"ufw"}},
		"iptables-nft -t nat -N ISTIO_OUTPUT":                        {Istio: true},
	} {
		host := netns.New(t)
		host.Shell(script)
		got := gatherIn(t, host).Firewall
		// Some kernels give every namespace the legacy tables.
		got.Filters = slices.DeleteFunc(got.Filters, func(name string) bool { return name == "iptables-legacy" })
		if !slices.Equal(got.Filters, want.Filters) || got.Istio != want.Istio || got.Error != "" {
			t.Errorf("after `%s` got %+v, want %+v", script, got, want)
		}
	}
}

func TestFactsInFiles(t *testing.T) {
	root := fstest.MapFS{}
	for name, text := range map[string]string{
		"proc/self/mounts": `/dev/sda1 / ext4 rw 0 0
nfsd /proc/fs/nfsd nfsd rw 0 0
files:/a /mnt/old\040dumps nfs4 rw,vers=4.2,hard,proto=tcp,sec=sys,clientaddr=10.0.0.2,addr=10.0.0.9 0 0
files:/b /b nfs rw,vers=3,proto=tcp6,port=2050,mountaddr=fd00::8,mountproto=udp6,addr=fd00::9 0 0
files:/c /c nfs rw,vers=3,proto=udp,mountproto=tcp,addr=10.0.0.9 0 0`,
		"proc/7/comm": "dockerd\n", "proc/8/comm": "fapolicyd\n",
		"etc/fapolicyd/fapolicyd.conf":                             "# permissive = 1\npermissive = 0\n",
		"proc/sys/net/netfilter/nf_conntrack_count":                "12\n",
		"proc/sys/net/netfilter/nf_conntrack_max":                  "262144\n",
		netDir + "sockstat":                                        "sockets: used 900\nTCP: inuse 100 orphan 7 tw 20 alloc 500 mem 9\nUDP: inuse 3 mem 2\nRAW: inuse 5\n",
		netDir + "sockstat6":                                       "TCP6: inuse 4000\n",
		netDir + "ip_tables_names":                                 "nat\nfilter\n",
		"etc/nftables.conf":                                        "#!/usr/sbin/nft -f\n\nflush ruleset\n",
		"etc/systemd/system/sysinit.target.wants/nftables.service": "",
	} {
		root[name] = &fstest.MapFile{Data: []byte(text)}
	}
	got := fromFiles(root)
	mounts := []Mount{{"/mnt/old dumps", netip.MustParseAddr("10.0.0.9"), 2049, "4.2"}, {"/b", netip.MustParseAddr("fd00::9"), 2050, "3"}}
	if !slices.Equal(got.NFSMounts, mounts) || !got.Docker || !got.Fapolicyd || !got.NoResolvConf || got.Conntrack != (Conntrack{Entries: 12, Limit: 262144, Sockets: 4123}) ||
		!slices.Equal(got.Firewall.Filters, []string{"iptables-legacy"}) || got.Firewall.FlushedBy != "/etc/nftables.conf" {
		t.Errorf("got %+v", got)
	}

	root["etc/fapolicyd/fapolicyd.conf"].Data = []byte("permissive = 1\n")
	root["etc/resolv.conf"] = &fstest.MapFile{}
	delete(root, "proc/7/comm")
	delete(root, "etc/systemd/system/sysinit.target.wants/nftables.service")
	if got := fromFiles(root); got.Docker || got.Fapolicyd || got.NoResolvConf || got.Firewall.FlushedBy != "" {
		t.Errorf("with each switched off, got %+v", got)
	}
}
