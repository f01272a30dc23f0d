package hostsfile

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"mesh.internal/onboarding/sidecar/configdump"
)

// Allocated returns the addresses that istiod makes up for ServiceEntries that have none.
func Allocated() netip.Prefix { return netip.MustParsePrefix("240.240.0.0/16") }

func allocated(ip netip.Addr) bool { return Allocated().Contains(ip) }

// records takes the names that cannot mean anything outside the mesh, and those that
// the options ask for. Service "example" of namespace "com" must not become example.com,
// and a ServiceEntry for a public name must not tie that name to the sidecar, unasked.
func (o Options) records(name string, ips []netip.Addr) (records []record) {
	within := func(domain string) bool { return strings.HasSuffix("."+name, "."+domain) }
	alias, short, outside := "", "", false
	switch {
	case len(name) > 253 || !hostName.MatchString(name):
		return nil
	case within("svc." + o.ClusterDomain):
		alias = strings.TrimSuffix(name, "."+o.ClusterDomain)
		if wanted := strings.TrimSuffix(alias, ".svc"); o.ShortNames && !slices.Contains(o.Spared, wanted) {
			short = wanted
		}
	case within("svc.clusterset.local"):
	case o.Protective && slices.Contains(o.Spared, name):
		return nil
	case slices.ContainsFunc(o.ExtraDomains, within):
		outside = true
	case o.Allocated:
		ips, outside = slices.DeleteFunc(slices.Clone(ips), func(ip netip.Addr) bool { return !allocated(ip) }), true
	default:
		return nil
	}
	if o.Explicit {
		ips = []netip.Addr{netip.MustParseAddr(configdump.ExplicitAddress)}
	}
	for _, ip := range ips {
		// Envoy reads this file too, and must find the real server. It asks for IPv4 alone and
		// passes over a line in IPv6 form, which glibc reads as the IPv4 address.
		if outside && o.Protective && ip.Is4() {
			ip = netip.AddrFrom16(ip.As16())
		}
		// A zone is free text.
		if ip.IsValid() && ip.Zone() == "" {
			records = append(records, record{ip, name, alias, short})
		}
	}
	return records
}

// unmatchedWarning is for the ServiceEntry hosts that Envoy knows only by an address that the application will not find.
func (o Options) unmatchedWarning(names []string) string {
	if len(names) == 0 || o.Explicit {
		return ""
	}
	fix := `annotate the WorkloadGroup with onboarding.mesh.internal/defaults: "2"`
	if o.Protective {
		fix = "add their domains to dns.extraDomains, or give the ServiceEntries addresses"
	}
	return fmt.Sprintf("TLS and TCP calls to %s do not match their ServiceEntry, since the hosts file lacks the address that istiod made up; %s",
		some(names), fix)
}

// withoutShadowed makes a call fail that would reach another Service's server. With the first defaults it only warns.
func (o Options) withoutShadowed(records []record, shadowed []configdump.Shadowed) (kept []record, warning string) {
	var names []string
	var first configdump.Shadowed
	for _, s := range shadowed {
		if slices.ContainsFunc(records, func(r record) bool { return r.name == s.Host }) {
			names = append(names, s.Host)
			if len(names) == 1 || s.Host < first.Host {
				first = s
			}
		}
	}
	if len(names) == 0 {
		return records, ""
	}
	outcome := "calls to %s reach the wrong server"
	if o.Protective {
		outcome = "the hosts file leaves out %s"
		records = slices.DeleteFunc(records, func(r record) bool { return slices.Contains(names, r.name) })
	}
	return records, fmt.Sprintf(outcome+", since TCP carries no name and in explicit mode port %d leads to %s; "+
		"name one Service in the hosts of that egress port of the Sidecar resource, or use transparent mode", some(names), first.Port, first.By)
}

func some(names []string) string {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > 1 {
		return fmt.Sprintf("%s and %d more", names[0], len(names)-1)
	}
	return names[0]
}
