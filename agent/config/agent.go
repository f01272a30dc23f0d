package config

import (
	"fmt"
	"math"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"mesh.internal/onboarding/api/agentpackage"
	"mesh.internal/onboarding/sidecar/capture"
)

const agentKind = "AgentConfiguration"

// Agent is Tetrate's AgentConfiguration, with our extensions: how this host
// proves who it is and runs its sidecar.
type Agent struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Host says how the host proves its identity. Set at most one of `auto`, `aws`, `gcp`, `azure`, `custom` and `none`. A join token wins
	// over all of them.
	Host    Host    `json:"host"`
	Sidecar Sidecar `json:"sidecar"`
	// Probe limits what the group's readiness probe may do on this host. Not in Tetrate's format.
	Probe Probe `json:"probe"`
	// Inspection controls what operators can read from the cluster. Not in Tetrate's format.
	Inspection Inspection `json:"inspection"`
	// Updates says whether an AgentRollout may replace the agent, and with which versions. Not in Tetrate's format.
	Updates Updates `json:"updates,omitzero"`
	// Capture holds the host's own settings for traffic capture in transparent mode. Its exclusions add to the group's. Not in Tetrate's
	// format.
	Capture Capture `json:"capture,omitzero"`
	// DNS says whether and where to write the names of the mesh's services. Not in Tetrate's format.
	DNS DNS `json:"dns"`
	// Entry is what the host asks to have on its WorkloadEntry. Its group must allow each field. Not in Tetrate's format.
	Entry    Entry         `json:"entry,omitzero"`
	Settings AgentSettings `json:"settings"`
}

// Entry is what the host asks to have on its WorkloadEntry. Its group must allow each.
type Entry struct {
	// Weight is the host's load balancing weight, from 1 to 10,000. It replaces the group's.
	Weight Weight `json:"weight,omitempty"`
	// DNSName is a DNS name that the WorkloadEntry has in place of the host's IP address.
	DNSName string `json:"dnsName,omitempty"`
}

// Weight is a host's share of its Service's requests, beside the weights of the others.
type Weight uint32

// Sidecar says how to run the sidecar.
type Sidecar struct {
	// Istio holds what the host expects of Istio.
	Istio Istio `json:"istio"`
	// Stdout says where the sidecar's standard output goes.
	Stdout Output `json:"stdout"`
	// Stderr says where the sidecar's standard error goes.
	Stderr Output `json:"stderr"`
	// StatusPort is the port of pilot-agent, for health and metrics. Not in Tetrate's format.
	StatusPort uint16 `json:"statusPort"`
	// AdminPort is Envoy's admin port. Not in Tetrate's format.
	AdminPort uint16 `json:"adminPort"`
	// SwapPort is the first of six consecutive ports, which are the status and admin ports of sidecars that start beside a running one. Not
	// in Tetrate's format.
	SwapPort uint16 `json:"swapPort"`
	// ApplicationGroup is the Unix group that may read the workload's private key, for a proxyless application or with `shareCertificate`. By
	// default it is the sidecar's. Not in Tetrate's format.
	ApplicationGroup string `json:"applicationGroup,omitempty"`
	// ShareCertificate lets `applicationGroup` read the workload's certificate and key on a host that runs Envoy. Not in Tetrate's format.
	ShareCertificate bool `json:"shareCertificate,omitempty"`
	// InstallRoot is the directory under which to look for an installed istio-sidecar package. Not in Tetrate's format.
	InstallRoot string `json:"installRoot"`
}

const swapPorts = 6

// SwapPorts returns SwapPort and those that follow it.
func (s Sidecar) SwapPorts() (ports []uint16) {
	for i := range uint16(swapPorts) {
		ports = append(ports, s.SwapPort+i)
	}
	return ports
}

// Istio holds the revision that the host expects. Empty means the group's.
type Istio struct {
	// Revision is the Istio revision that the host expects. Unlike with Tetrate, the group chooses the revision, and a mismatch is only a
	// warning.
	Revision string `json:"revision,omitempty"`
}

// Output is where one of the sidecar's streams goes.
type Output struct {
	// Filename is a log file. The default is the journal under systemd. A file is rotated at 20 MiB by copy and truncation, and three copies
	// are kept. Under systemd its directory must belong to root, and one outside `/var/log` needs `ReadWritePaths` in the agent's unit.
	Filename string `json:"filename"`
}

// Probe limits what a group's probe may do on this host.
type Probe struct {
	// AllowExec lets the group's probe run a command on this host.
	AllowExec bool `json:"allowExec"`
}

// Inspection says whether operators may read the host's logs, Envoy's configuration and doctor's report from the cluster.
type Inspection struct {
	// Enabled lets operators read the host's logs, Envoy's configuration and the report of `doctor` from the cluster.
	Enabled bool `json:"enabled"`
}

// Updates says whether an AgentRollout may replace the agent, and with which versions.
type Updates struct {
	// Enabled lets an AgentRollout update this host. By default it is true if the host joined with an agent that has the updater, and false
	// if it joined earlier.
	Enabled *bool `json:"enabled,omitempty"`
	// MinimumVersion takes the place of the version that the host first installed, as the lowest that it accepts.
	MinimumVersion string `json:"minimumVersion,omitempty"`
}

// Capture holds the host's own settings for transparent capture.
type Capture struct {
	// ExcludeInboundPorts are ports of this host whose incoming connections bypass the sidecar.
	ExcludeInboundPorts []uint16 `json:"excludeInboundPorts,omitempty"`
	// ExcludeOutboundPorts are destination ports whose outgoing connections bypass the sidecar.
	ExcludeOutboundPorts []uint16 `json:"excludeOutboundPorts,omitempty"`
	// ExcludeOutboundRanges are destinations whose outgoing connections bypass the sidecar.
	ExcludeOutboundRanges []netip.Prefix `json:"excludeOutboundRanges,omitempty"`
	// ExcludeInterfaces are network interfaces whose traffic bypasses the sidecar. A final `+` matches any ending.
	ExcludeInterfaces []string `json:"excludeInterfaces,omitempty"`
	// ExcludeUsers are accounts, by name or user id, whose outgoing connections bypass the sidecar.
	ExcludeUsers []string `json:"excludeUsers,omitempty"`
	// IncludeUsers are the only accounts whose outgoing connections are captured. By default every account's are. A name must be in
	// `/etc/passwd`; for an LDAP account, give its user id.
	IncludeUsers []string `json:"includeUsers,omitempty"`
	// AdminUsers are accounts that may connect to Envoy's admin port, besides root and the sidecar's.
	AdminUsers []string `json:"adminUsers,omitempty"`
	// FailOpen removes every firewall rule when the agent stops or the host is evicted, so that protected ports then accept plaintext.
	FailOpen bool `json:"failOpen,omitempty"`
}

// Rules returns the settings that shape the firewall rules.
func (c Capture) Rules() capture.Settings {
	return capture.Settings{
		ExcludeInboundPorts: c.ExcludeInboundPorts, ExcludeOutboundPorts: c.ExcludeOutboundPorts,
		ExcludeOutboundRanges: c.ExcludeOutboundRanges, ExcludeInterfaces: c.ExcludeInterfaces,
		ExcludeUsers: c.ExcludeUsers, IncludeUsers: c.IncludeUsers, AdminUsers: c.AdminUsers,
	}
}

// DNS says whether and where to keep the mesh's names.
type DNS struct {
	// Enabled has the agent keep the mesh's names in the hosts file.
	Enabled bool `json:"enabled"`
	// HostsFile is the absolute path of the hosts file.
	HostsFile string `json:"hostsFile"`
	// ExtraDomains are domains, besides the cluster's, whose ServiceEntry hosts go into the hosts file.
	ExtraDomains []string `json:"extraDomains,omitempty"`
}

// AgentSettings holds the limits on plugin runs.
type AgentSettings struct {
	// Connection applies to plugin runs only, despite the name that Tetrate gave it.
	Connection Connection `json:"connection"`
}

// Connection governs plugin runs, despite the name that Tetrate gave it.
type Connection struct {
	// Timeout is the longest that one run of a plugin may take.
	Timeout     Duration    `json:"timeout"`
	RetryPolicy RetryPolicy `json:"retryPolicy"`
}

// RetryPolicy says when to run a failed plugin again.
type RetryPolicy struct {
	ExponentialBackoff Backoff `json:"exponentialBackoff"`
}

// Backoff bounds the waits between runs.
type Backoff struct {
	// InitialInterval is the wait after the first failure.
	InitialInterval Duration `json:"initialInterval"`
	// MaxInterval is the longest wait between two runs.
	MaxInterval Duration `json:"maxInterval"`
}

// Linux allows 15 bytes. A final + stands for any ending, as in iptables.
var interfaceName = regexp.MustCompile(`^[^\s/,]{1,15}$`)

func defaultAgent() Agent {
	return Agent{
		APIVersion: apiVersion,
		Kind:       agentKind,
		Sidecar: Sidecar{
			Stdout:      Output{Filename: "/dev/stdout"},
			Stderr:      Output{Filename: "/dev/stderr"},
			StatusPort:  15020,
			AdminPort:   15000,
			SwapPort:    15100,
			InstallRoot: "/",
		},
		Probe:      Probe{AllowExec: true},
		Inspection: Inspection{Enabled: true},
		DNS:        DNS{Enabled: true, HostsFile: "/etc/hosts"},
		Settings: AgentSettings{Connection{
			Timeout:     Duration{30 * time.Second},
			RetryPolicy: RetryPolicy{Backoff{InitialInterval: Duration{time.Second}, MaxInterval: Duration{15 * time.Second}}},
		}},
	}
}

func parseAgent(origin, text string) (Agent, error) {
	a := defaultAgent()
	d := decodeDocument(origin, text, agentKind, &a)
	a.Host.complete(d)
	a.Sidecar.check(d)
	for i, name := range a.Capture.ExcludeInterfaces {
		d.require(interfaceName.MatchString(name), index("capture.excludeInterfaces", i),
			quote(name)+" is not an interface name; write one name in each item, such as docker0")
	}
	d.requireItems("capture.excludeUsers", a.Capture.ExcludeUsers)
	d.requireItems("capture.includeUsers", a.Capture.IncludeUsers)
	d.requireItems("capture.adminUsers", a.Capture.AdminUsers)
	d.requireAbsolute("dns.hostsFile", a.DNS.HostsFile)
	for i, domain := range a.DNS.ExtraDomains {
		d.require(dnsName.MatchString(domain), index("dns.extraDomains", i),
			quote(domain)+" is not a domain; write one in lower case with no wildcard, such as mesh.example.com")
	}
	a.Entry.check(d)
	minimum := a.Updates.MinimumVersion
	d.require(minimum == "" || agentpackage.ValidVersion(minimum), "updates.minimumVersion", quote(minimum)+" is not a version; write one such as 1.2.3")
	return a, d.err
}

func (e Entry) check(d *document) {
	name := e.DNSName
	_, notIP := netip.ParseAddr(name)
	d.require(name == "" || notIP != nil && len(name) <= 253 && dnsName.MatchString(name),
		"entry.dnsName", quote(name)+" is not a DNS name; write one in lower case, such as db-1.vms.example.com")
}

func (s Sidecar) check(d *document) {
	revision := s.Istio.Revision
	d.require(revision == "" || len(revision) <= 56 && dnsLabel.MatchString(revision), "sidecar.istio.revision",
		quote(revision)+" is not a revision; use up to 56 lower-case letters, digits and '-', as in 1-28")
	d.require(s.Stdout.Filename != "", "sidecar.stdout.filename", "it is empty; name a file, or remove the field")
	d.require(s.Stderr.Filename != "", "sidecar.stderr.filename", "it is empty; name a file, or remove the field")
	d.require(s.StatusPort != s.AdminPort, "sidecar.adminPort", "it is the same as sidecar.statusPort; give each a port of its own")
	d.require(s.SwapPort <= math.MaxUint16-swapPorts+1, "sidecar.swapPort", "it is the first of six ports, so the highest is 65530")
	// The default may meet a port that an earlier release allowed. That only keeps sidecars from overlapping.
	for _, port := range []uint16{s.StatusPort, s.AdminPort, 15001, 15006, 15008, 15012, 15021, 15053, 15090} {
		d.require(d.lines["sidecar.swapPort"] == 0 || !slices.Contains(s.SwapPorts(), port), "sidecar.swapPort",
			fmt.Sprintf("it is the first of six ports, and the sidecar uses %d for something else; choose six others", port))
	}
	d.require(!s.ShareCertificate || s.ApplicationGroup != "",
		"sidecar.shareCertificate", "nobody could read the certificate; set sidecar.applicationGroup to the application's Unix group")
	d.requireAbsolute("sidecar.installRoot", s.InstallRoot)
}

func (d *document) requireAbsolute(path, value string) {
	d.require(filepath.IsAbs(value), path, quote(value)+" is not an absolute path; start it with /")
}

func (d *document) requireItems(path string, items []string) {
	for i, item := range items {
		d.require(item != "", index(path, i), "the item is empty; fill it in or remove it")
	}
}
