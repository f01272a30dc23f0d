package preflight

import (
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
)

const (
	kernelTimeout = 10 * time.Second
	// ownTables starts the name of each table that the agent makes.
	ownTables = "onboarding-agent"
	// firewalld is the name of that firewall, and of its table.
	firewalld = "firewalld"
)

// Firewall is what other software has set up to filter or redirect packets.
type Firewall struct {
	// Filters names each firewall that has rules for incoming packets.
	Filters []string `json:"filters"`
	// Istio says that Istio's own capture rules are in place.
	Istio bool `json:"istio"`
	// FlushedBy is the file whose `flush ruleset` runs whenever nftables.service is reloaded.
	FlushedBy string `json:"flushedBy,omitempty"`
	// Error is why the kernel's rules cannot be read, and so cannot be written.
	Error string `json:"error,omitempty"`
}

func firewallFiles(root fs.FS) Firewall {
	f := Firewall{Filters: []string{}}
	// Netlink does not show the rules of the legacy back end.
	for _, words := range append(lines(root, netDir+"ip_tables_names"), lines(root, netDir+"ip6_tables_names")...) {
		if words[0] == "filter" {
			f.addFilter("iptables-legacy")
		}
	}
	if enabled, _ := fs.Glob(root, "etc/systemd/system/*.wants/nftables.service"); len(enabled) == 0 {
		return f
	}
	for _, name := range []string{"etc/nftables.conf", "etc/sysconfig/nftables.conf"} {
		if slices.ContainsFunc(lines(root, name), func(words []string) bool { return strings.HasPrefix(strings.Join(words, " "), "flush ruleset") }) {
			f.FlushedBy = "/" + name
		}
	}
	return f
}

func (f *Firewall) addFilter(name string) {
	if !slices.Contains(f.Filters, name) {
		f.Filters = append(f.Filters, name)
	}
}

// readTables adds what nftables holds.
func (f *Firewall) readTables() {
	conn, _ := nftables.New(nftables.WithSockOptions(func(socket *netlink.Conn) error { // Only a lasting connection can fail.
		return socket.SetDeadline(time.Now().Add(kernelTimeout))
	}))
	chains, err := conn.ListChains()
	if err != nil {
		f.Error = "cannot read the firewall: " + err.Error() + "; check that `nft list ruleset` works"
		return
	}
	ufw := slices.ContainsFunc(chains, func(c *nftables.Chain) bool { return c.Name == "ufw-user-input" })
	for _, c := range chains {
		f.Istio = f.Istio || strings.HasPrefix(c.Name, "ISTIO_") || strings.HasPrefix(c.Table.Name, "istio-proxy-")
		switch {
		case strings.HasPrefix(c.Table.Name, ownTables) || !filtersInput(conn, c):
		case c.Table.Name == firewalld:
			f.addFilter(firewalld)
		case c.Name == "INPUT" && ufw:
			f.addFilter("ufw")
		case c.Name == "INPUT":
			f.addFilter("iptables")
		default:
			f.addFilter("nftables table " + c.Table.Name)
		}
	}
}

// filtersInput does not follow the rules: many firewalls accept by policy, and end with a rule that rejects.
func filtersInput(conn *nftables.Conn, c *nftables.Chain) bool {
	internet := []nftables.TableFamily{nftables.TableFamilyINet, nftables.TableFamilyIPv4, nftables.TableFamilyIPv6}
	if c.Type != nftables.ChainTypeFilter || c.Hooknum == nil || *c.Hooknum != *nftables.ChainHookInput || !slices.Contains(internet, c.Table.Family) {
		return false
	}
	if c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop {
		return true
	}
	// The library fails on a rule that it does not know, which is still a rule.
	rules, err := conn.GetRules(c.Table, c)
	return err != nil || len(rules) > 0
}
