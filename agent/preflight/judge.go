package preflight

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/sidecar/capture"
)

// Docs is the page that explains the findings.
const Docs = "docs/live-host.md"

const (
	// The oldest that run Istio's Envoy and the units. The install script has the same.
	minGlibc, minSystemd = "2.28", "239"
	// usualConntrackLimit is the kernel's default with more than 1 GiB of memory, and up to 4.
	usualConntrackLimit = 65536
	// maxNamed is how many items one message lists.
	maxNamed = 8
)

// Plan is how the host would join.
type Plan struct {
	Settings config.Agent
	// Joined says that the host is in the mesh already, so that a running sidecar is its own.
	Joined bool
	// VersionsDir is where downloaded sidecars are run from.
	VersionsDir string
}

// Topic is the stable name of what a finding is about.
type Topic string

// The topics.
const (
	TopicPrivileges Topic = "privileges"
	TopicVersions   Topic = "versions"
	TopicHeldPort   Topic = "held-port"
	TopicInbound    Topic = "inbound"
	TopicLoopback   Topic = "loopback"
	TopicOutbound   Topic = "outbound"
	TopicNFS        Topic = "nfs"
	TopicDocker     Topic = "docker"
	TopicFirewall   Topic = "firewall"
	TopicConntrack  Topic = "conntrack"
	TopicFapolicyd  Topic = "fapolicyd"
	TopicResolver   Topic = "resolver"
)

// Finding is one effect of joining, and what to do about it.
type Finding struct {
	Topic   Topic  `json:"topic"`
	Message string `json:"message"`
	Fix     string `json:"fix"`
}

// Report is the JSON of `preflight --json`.
type Report struct {
	// Ready says that there are no problems.
	Ready bool `json:"ready"`
	// Problems would keep the sidecar from working. Warnings are for the host's owner to weigh.
	Problems []Finding `json:"problems"`
	Warnings []Finding `json:"warnings"`
	Facts    Facts     `json:"facts"`
}

// Judge says what transparent capture would do to a host. Only the plane knows
// a group's mode and ports, so it supposes that any port may be captured.
func Judge(facts Facts, plan Plan) Report {
	r := Report{Problems: []Finding{}, Warnings: []Finding{}, Facts: facts}
	if !facts.Root {
		r.warn(TopicPrivileges, "only root can see the firewall, and which programs hold the ports", "run this again with sudo")
	}
	r.judgeVersions()
	r.judgePorts(plan)
	r.judgeOutbound(plan.Settings.Capture)
	r.judgeFirewall()
	r.judgeConntrack()
	if facts.Docker {
		r.warn(TopicDocker, "Docker runs here, and calls from containers on a bridge network bypass the sidecar, so STRICT services refuse them",
			"run those containers with --network host, or name the bridge in the WorkloadGroup's annotation istio.io/reroute-virtual-interfaces")
	}
	if facts.Fapolicyd {
		r.warn(TopicFapolicyd, "fapolicyd is enforcing, and its default rules refuse a downloaded sidecar, which rpm does not know",
			"allow "+plan.VersionsDir+"/ in /etc/fapolicyd/rules.d, or install Istio's istio-sidecar rpm")
	}
	if facts.NoResolvConf {
		r.warn(TopicResolver, "/etc/resolv.conf is missing or is a broken link, and the sidecar cannot start its DNS server without it",
			"create the file with a nameserver line, or start the resolver that it links to")
	}
	r.Ready = len(r.Problems) == 0
	return r
}

func (r *Report) warn(topic Topic, message, fix string) {
	r.Warnings = append(r.Warnings, Finding{topic, message, fix})
}

func (r *Report) fail(topic Topic, message, fix string) {
	r.Problems = append(r.Problems, Finding{topic, message, fix})
}

func (r *Report) judgeVersions() {
	const upgrade = "upgrade the operating system, to RHEL 8, Debian 10, Ubuntu 20.04 or later"
	switch glibc := r.Facts.Glibc; {
	case glibc == "":
		r.warn(TopicVersions, "cannot find glibc, and Envoy needs glibc "+minGlibc+" or later", "check that `getconf GNU_LIBC_VERSION` works")
	case older(glibc, minGlibc):
		r.fail(TopicVersions, "this host has glibc "+glibc+", and Envoy needs "+minGlibc+" or later", upgrade)
	}
	switch systemd := r.Facts.Systemd; {
	case systemd == "":
		r.warn(TopicVersions, "this host does not run systemd, which `onboarding-agent join` needs", "start `onboarding-agent run` from its own init system")
	case older(systemd, minSystemd):
		r.fail(TopicVersions, "this host has systemd "+systemd+", and the agent's units need "+minSystemd+" or later", upgrade)
	}
}

func older(version, than string) bool {
	return slices.CompareFunc(strings.Split(version, "."), strings.Split(than, "."), func(a, b string) int {
		x, _ := strconv.Atoi(a)
		y, _ := strconv.Atoi(b)
		return cmp.Compare(x, y)
	}) < 0
}

func (r *Report) judgeOutbound(settings config.Capture) {
	if _, err := capture.NewRules(nil, capture.Host{Settings: settings.Rules()}); err != nil {
		cause, fix, _ := strings.Cut(err.Error(), "; ")
		r.fail(TopicOutbound, cause, cmp.Or(fix, "correct the capture settings"))
	}
	const effect = "will go through the sidecar, and are refused while it is down"
	if len(settings.IncludeUsers) > 0 {
		r.warn(TopicOutbound, "the outbound TCP connections of "+some(settings.IncludeUsers)+" "+effect,
			"list the servers that must not depend on the mesh in capture.excludeOutboundRanges")
	} else {
		r.warn(TopicOutbound, "every program's outbound TCP connections "+effect,
			"name the application's account in capture.includeUsers, or list what must not depend on the mesh in capture.excludeUsers or capture.excludeOutboundRanges")
	}
	var paths, servers []string
	for _, mount := range r.Facts.NFSMounts {
		// Before version 4, mounting and locking have ports of their own.
		byPort := strings.HasPrefix(mount.Version, "4") && slices.Contains(settings.ExcludeOutboundPorts, mount.Port)
		byRange := slices.ContainsFunc(settings.ExcludeOutboundRanges, func(p netip.Prefix) bool { return p.Contains(mount.Server) })
		if !byPort && !byRange && !mount.Server.IsLoopback() {
			paths, servers = append(paths, mount.Path), append(servers, mount.Server.String())
		}
	}
	slices.Sort(servers)
	if len(paths) > 0 {
		r.warn(TopicNFS, "NFS at "+some(paths)+" will reconnect through the sidecar, from an unprivileged port, which an export refuses unless it is `insecure`",
			"add "+some(slices.Compact(servers))+" to capture.excludeOutboundRanges")
	}
}

func (r *Report) judgeFirewall() {
	firewall := r.Facts.Firewall
	if firewall.Error != "" {
		cause, fix, _ := strings.Cut(firewall.Error, "; ")
		r.fail(TopicFirewall, cause, fix)
	}
	if firewall.Istio {
		r.fail(TopicFirewall, "Istio's own capture rules are in place, and would capture SSH and the agent",
			"run `systemctl disable --now istio` and `pilot-agent istio-iptables --cleanup-only`")
	}
	// firewalld accepts whatever has been redirected, before it looks at a zone.
	others := slices.DeleteFunc(slices.Clone(firewall.Filters), func(name string) bool { return name == firewalld })
	if len(others) < len(firewall.Filters) {
		r.warn(TopicFirewall, "firewalld lets in every captured connection, also to a port that its zones close or keep to some callers",
			"require STRICT mutual TLS and limit callers with an AuthorizationPolicy, or spare the port with capture.excludeInboundPorts")
	}
	if len(others) > 0 {
		r.warn(TopicFirewall, "the firewall ("+some(others)+") will see captured connections arrive on port 15006, so its rules for the application's ports no longer apply",
			"let in TCP port 15006, and port 15001 on loopback; limit callers with an AuthorizationPolicy")
	}
	if firewall.FlushedBy != "" {
		r.warn(TopicFirewall, firewall.FlushedBy+" has `flush ruleset`, so each reload of nftables.service cuts captured connections",
			"have it flush only its own tables")
	}
}

func (r *Report) judgeConntrack() {
	c := r.Facts.Conntrack
	// A captured connection has an entry on each side of the sidecar.
	needed, limit := max(c.Entries, c.Sockets)+c.Sockets, cmp.Or(c.Limit, usualConntrackLimit)
	if needed > limit/2 {
		r.warn(TopicConntrack, fmt.Sprintf("capture needs connection tracking, and today's load would take about %d of the table's %d entries; a full table drops new connections",
			needed, limit),
			fmt.Sprintf("set the sysctl net.netfilter.nf_conntrack_max to %d or more", 4*needed))
	}
}

// some lists the first items.
func some(items []string) string {
	if len(items) > maxNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:maxNamed], ", "), len(items)-maxNamed)
	}
	return strings.Join(items, ", ")
}
