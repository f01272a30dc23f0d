package preflight

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/lab/programs"
)

func listening(address, program string) Listener {
	at := netip.MustParseAddrPort(address)
	return Listener{Address: at.Addr(), Port: at.Port(), Program: program, User: "root"}
}

func TestJudge(t *testing.T) {
	listens := func(listeners ...Listener) func(*Facts) { return func(f *Facts) { f.Listeners = listeners } }
	mounts := func(version string) func(*Facts) {
		return func(f *Facts) {
			f.NFSMounts = []Mount{{Path: "/backup", Server: netip.MustParseAddr("10.0.0.9"), Port: 2049, Version: version}}
		}
	}
	var many []Listener
	for port := range 20 {
		many = append(many, listening(fmt.Sprint("0.0.0.0:", 8000+port), "app"))
	}
	for name, c := range map[string]struct {
		host     func(*Facts)
		settings string
		joined   bool
		// want is the one finding, as "KIND TOPIC: part of its text", or empty.
		want string
	}{
		"a bare host":              {host: listens(listening("0.0.0.0:22", "systemd"), listening("[::]:2222", "sshd"), listening("127.0.0.53:53", "systemd-resolve"))},
		"a database":               {host: listens(listening("0.0.0.0:5432", "postgres")), want: "warning inbound: 0.0.0.0:5432 (postgres), every caller will seem to come from 127.0.0.6"},
		"an excluded database":     {host: listens(listening("0.0.0.0:5432", "postgres")), settings: "capture: {excludeInboundPorts: [5432]}"},
		"loopback only":            {host: listens(listening("[::1]:6379", "redis")), want: "warning loopback: [::1]:6379 (redis)"},
		"loopback and an address":  {host: listens(listening("127.0.0.1:6379", "redis"), listening("10.0.0.2:6379", "redis")), want: "warning inbound: to 10.0.0.2:6379 (redis), every"},
		"many ports":               {host: listens(many...), want: "warning inbound: 0.0.0.0:8007 (app) and 12 more"},
		"a held port":              {host: listens(listening("127.0.0.1:15001", "java")), want: "problem held-port: port 15001, which is held by 127.0.0.1:15001 (java)"},
		"a held tunnel port":       {host: listens(listening("0.0.0.0:15012", "java")), want: "problem held-port: port 15012"},
		"an unknown account":       {host: listens(), settings: "capture: {includeUsers: [nosuchuser]}", want: "problem outbound: nosuchuser"},
		"a held status port":       {host: listens(listening("10.0.0.2:9000", "java")), settings: "sidecar: {statusPort: 9000}", want: "problem held-port: sidecar.statusPort"},
		"a held admin port":        {host: listens(listening("[::]:15000", "java")), want: "problem held-port: sidecar.adminPort"},
		"the admin port elsewhere": {host: listens(listening("10.0.0.2:15000", "java")), want: "warning inbound: 10.0.0.2:15000"},
		"another Envoy":            {host: listens(listening("0.0.0.0:15006", "envoy")), want: "problem held-port: (envoy)"},
		"the host's own sidecar":   {host: listens(listening("0.0.0.0:15006", "envoy"), listening("127.0.0.1:40000", "onboarding-agen")), joined: true},
		"a stranger once joined":   {host: listens(listening("0.0.0.0:15006", "java")), joined: true, want: "problem held-port: (java)"},
		"NFS":                      {host: mounts("4.2"), want: "warning nfs: add 10.0.0.9 to capture.excludeOutboundRanges"},
		"NFS spared by range":      {host: mounts("3"), settings: "capture: {excludeOutboundRanges: [10.0.0.0/24]}"},
		"NFS 4 spared by port":     {host: mounts("4.2"), settings: "capture: {excludeOutboundPorts: [2049]}"},
		"NFS 3 has more ports":     {host: mounts("3"), settings: "capture: {excludeOutboundPorts: [2049]}", want: "warning nfs: /backup"},
		"Docker":                   {host: func(f *Facts) { f.Docker = true }, want: "warning docker: bypass the sidecar"},
		"no resolver":              {host: func(f *Facts) { f.NoResolvConf = true }, want: "warning resolver: /etc/resolv.conf is missing"},
		"fapolicyd":                {host: func(f *Facts) { f.Fapolicyd = true }, want: "warning fapolicyd: allow /state/versions/"},
		"a firewall":               {host: func(f *Facts) { f.Firewall.Filters = []string{"ufw"} }, want: "warning firewall: (ufw)"},
		"firewalld":                {host: func(f *Facts) { f.Firewall.Filters = []string{"firewalld"} }, want: "warning firewall: lets in every captured connection"},
		"a flush":                  {host: func(f *Facts) { f.Firewall.FlushedBy = "/etc/nftables.conf" }, want: "warning firewall: flush ruleset"},
		"Istio's rules":            {host: func(f *Facts) { f.Firewall.Istio = true }, want: "problem firewall: disable --now istio"},
		"no nftables":              {host: func(f *Facts) { f.Firewall.Error = "no NAT; load it" }, want: "problem firewall: no NAT | load it"},
		"busy and untracked":       {host: func(f *Facts) { f.Conntrack.Sockets = 40000 }, want: "warning conntrack: 80000 of the table's 65536"},
		"busy with room":           {host: func(f *Facts) { f.Conntrack = Conntrack{Sockets: 40000, Entries: 40000, Limit: 262144} }},
		"a table nearly full":      {host: func(f *Facts) { f.Conntrack = Conntrack{Sockets: 10, Entries: 200000, Limit: 262144} }, want: "warning conntrack: 200010"},
		"an old glibc":             {host: func(f *Facts) { f.Glibc = "2.9" }, want: "problem versions: glibc 2.9"},
		"a later glibc":            {host: func(f *Facts) { f.Glibc = "3.0" }},
		"no glibc":                 {host: func(f *Facts) { f.Glibc = "" }, want: "warning versions: cannot find glibc"},
		"an old systemd":           {host: func(f *Facts) { f.Systemd = "238" }, want: "problem versions: systemd 238"},
		"no systemd":               {host: func(f *Facts) { f.Systemd = "" }, want: "warning versions: onboarding-agent run"},
		"without root":             {host: func(f *Facts) { f.Root = false }, want: "warning privileges: sudo"},
	} {
		t.Run(name, func(t *testing.T) {
			facts := Facts{Root: true, Glibc: "2.28", Systemd: "239"}
			c.host(&facts)
			settings, err := config.LoadAgent(config.Sources{AgentText: "#\n" + c.settings})
			programs.Check(t, err)
			report := Judge(facts, Plan{Settings: settings, Joined: c.joined, VersionsDir: "/state/versions"})

			var got []string
			for kind, findings := range map[string][]Finding{"problem": report.Problems, "warning": report.Warnings} {
				for _, f := range findings {
					if f.Topic != TopicOutbound || kind == "problem" {
						got = append(got, fmt.Sprintf("%s %s: %s | %s", kind, f.Topic, f.Message, f.Fix))
					}
				}
			}
			kind, text, _ := strings.Cut(c.want, ": ")
			if all := strings.Join(got, "\n"); len(got) != min(len(c.want), 1) || !strings.HasPrefix(all, kind) || !strings.Contains(all, text) {
				t.Errorf("got %q, want %q", got, c.want)
			}
			if report.Ready == strings.HasPrefix(kind, "problem") {
				t.Errorf("ready is %t", report.Ready)
			}
			if !slices.ContainsFunc(report.Warnings, func(f Finding) bool { return f.Topic == TopicOutbound }) {
				t.Error("nothing says that outbound calls will depend on the sidecar")
			}
		})
	}
}
