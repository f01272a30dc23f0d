// Package capture sends the host's connections through the sidecar, with
// nftables tables of the agent's own. It changes no other table, replaces its
// own in one transaction, and touches only new TCP connections.
package capture

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"os/user"
	"regexp"
	"slices"
	"strconv"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/account"
)

// Where Envoy takes captured connections, unless the mesh config names other ports.
const (
	outboundPort = 15001
	inboundPort  = 15006
)

// maxSettings keeps the rules within one netlink transaction. A group whose
// every list is as long as the plane allows takes half.
const maxSettings = 4096

// Host is what the host decides about capture.
type Host struct {
	// StateDir tells this agent's rules from another's.
	StateDir string
	// ProxyUID is the sidecar's account.
	ProxyUID uint32
	// ProxyPorts are the sidecar's status and admin ports.
	ProxyPorts []uint16
	// GuardedPorts are Envoy's admin ports, which only root, the sidecar and Settings.AdminUsers may dial.
	GuardedPorts []uint16
	// MovedAdmin, if set, leads from the admin port that users know to that of the sidecar in use.
	MovedAdmin MovedPort
	// KeepForwards lets other software's port forwards take the sidecar's connections to the application, Docker's too.
	KeepForwards bool
	// HBONE says that the sidecar passes tunnelled connections on to whichever port their caller names.
	// It is then kept to the captured ports, and to Endpoints, to which a Sidecar resource sends requests.
	HBONE     bool
	Endpoints []uint16
	// Routed are captured beside the group's inbound ports. Follow returns them.
	Routed   []uint16
	Settings Settings
}

// MovedPort is a port of loopback whose connections go to another.
type MovedPort struct{ From, To uint16 }

// Settings are the host owner's. Their exclusions add to the group's and to the built-in ones.
type Settings struct {
	ExcludeInboundPorts   []uint16
	ExcludeOutboundPorts  []uint16
	ExcludeOutboundRanges []netip.Prefix
	ExcludeInterfaces     []string
	// These hold account names or user ids.
	ExcludeUsers, IncludeUsers, AdminUsers []string
}

// Rules says which connections are captured.
type Rules struct {
	// Outbound adds the outbound rules to the inbound ones. Once in the kernel
	// they stay until Remove, so that a restart of the agent opens no gap.
	Outbound bool

	// closed marks the rules of a Closure.
	closed bool
	owner  string

	outboundListener, inboundListener uint16

	hbone         bool
	endpointPorts []uint16

	proxyUID     uint32
	proxyPorts   []uint16
	guardedPorts []uint16
	movedAdmin   MovedPort
	adminUsers   []uint32
	// bypassed are routed to and not captured. onlyListed says that the group has chosen so.
	bypassed []uint16
	// remembered are captured only because the mesh once routed to them.
	remembered []uint16
	onlyListed bool
	// declared is whether the group or the mesh names any inbound port, excluded or not.
	declared          bool
	inboundPorts      []uint16
	outboundPorts     []uint16
	outboundRanges    []netip.Prefix
	virtualInterfaces []string
	// outboundUsers, if there are any, are the only ones whose calls are captured.
	outboundUsers []uint32
	// publishedPorts are the inbound ports on which no port forward may take the sidecar's connection.
	publishedPorts []uint16
	keepForwards   bool

	exemptPorts      []uint16
	exemptRanges     []netip.Prefix
	exemptInterfaces []string
	exemptUsers      []uint32
}

// builtInPorts are DNS and DNS over TLS: names must resolve while the sidecar is down.
func builtInPorts() []uint16 { return []uint16{53, 853} }

func builtInRanges() []netip.Prefix {
	return []netip.Prefix{
		netip.MustParsePrefix("169.254.0.0/16"), // Link-local, which holds every cloud's metadata service.
		netip.MustParsePrefix("fe80::/10"),
		netip.MustParsePrefix("fd00:ec2::/32"),    // AWS's services over IPv6.
		netip.MustParsePrefix("fd20:ce::254/128"), // GCP's metadata over IPv6.
		netip.MustParsePrefix("168.63.129.16/32"), // Azure's platform address.
	}
}

// NewRules checks the group's settings and joins them with the host's.
func NewRules(group *onboardingv1.Capture, host Host) (Rules, error) {
	var errs []error
	own := host.Settings
	ports := func(numbers []uint32) []uint16 { return convert(&errs, numbers, parsePort) }
	ranges := func(texts []string) []netip.Prefix { return convert(&errs, texts, netip.ParsePrefix) }
	users := func(field string, names []string) []uint32 {
		return convert(&errs, names, func(name string) (uint32, error) { return lookupUser(field, name) })
	}
	excluded := slices.Concat(ports(group.GetExcludeInboundPorts()), own.ExcludeInboundPorts)
	listeners := ports([]uint32{cmp.Or(group.GetOutboundListenPort(), outboundPort), cmp.Or(group.GetInboundListenPort(), inboundPort)})
	r := Rules{
		outboundListener:  listeners[0],
		inboundListener:   listeners[1],
		hbone:             host.HBONE,
		endpointPorts:     host.Endpoints,
		owner:             ownerChain(host.StateDir),
		guardedPorts:      sortedSet(host.GuardedPorts),
		movedAdmin:        host.MovedAdmin,
		keepForwards:      host.KeepForwards,
		adminUsers:        users("adminUsers", own.AdminUsers),
		onlyListed:        group.GetOnlyInboundPorts(),
		outboundUsers:     users("includeUsers", own.IncludeUsers),
		proxyUID:          host.ProxyUID,
		proxyPorts:        slices.Concat(listeners, []uint16{15008, 15021, 15090}, host.ProxyPorts),
		declared:          len(group.GetInboundPorts())+len(group.GetRoutedPorts())+len(host.Routed) > 0,
		inboundPorts:      without(sortedSet(ports(group.GetInboundPorts())), excluded),
		outboundPorts:     sortedSet(ports(group.GetOutboundPorts())),
		outboundRanges:    ranges(group.GetOutboundRanges()),
		virtualInterfaces: convert(&errs, group.GetVirtualInterfaces(), checkInterface),
		exemptPorts:       sortedSet(slices.Concat(builtInPorts(), ports(group.GetExcludeOutboundPorts()), own.ExcludeOutboundPorts)),
		exemptRanges:      slices.Concat(builtInRanges(), ranges(group.GetExcludeOutboundRanges()), own.ExcludeOutboundRanges),
		exemptInterfaces:  convert(&errs, slices.Concat(group.GetExcludeInterfaces(), own.ExcludeInterfaces), checkInterface),
		exemptUsers:       users("excludeUsers", own.ExcludeUsers),
	}
	// Plugins fetch the agent's credentials, so their traffic is the agent's own.
	if plugins, err := lookupUser("", account.Plugin); err == nil {
		r.exemptUsers = append(r.exemptUsers, plugins)
	}
	if n := len(r.inboundPorts) + len(r.outboundPorts) + len(r.outboundRanges) + len(r.virtualInterfaces) + len(r.outboundUsers) + len(r.adminUsers) +
		len(r.exemptPorts) + len(r.exemptRanges) + len(r.exemptInterfaces) + len(r.exemptUsers); n > maxSettings {
		errs = append(errs, fmt.Errorf("they name %d ports, ranges, interfaces and users, and the limit is %d; shorten the lists under capture in the agent's configuration",
			n, maxSettings))
	}
	// Routed ports have a limit of their own, so that no Service can make the settings unusable.
	routed := sortedSet(ports(group.GetRoutedPorts()))
	r.remembered = without(host.Routed, slices.Concat(r.inboundPorts, routed))
	r.inboundPorts = sortedSet(slices.Concat(r.inboundPorts, without(host.Routed, excluded)))
	r.bypassed = without(routed, slices.Concat(r.inboundPorts, excluded))
	return r, firstProblem(errs)
}

func firstProblem(errs []error) error {
	if len(errs) > 0 {
		return fmt.Errorf("cannot use the capture settings: %w", errs[0])
	}
	return nil
}

func convert[From, To any](errs *[]error, items []From, parse func(From) (To, error)) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		var err error
		if converted[i], err = parse(item); err != nil {
			*errs = append(*errs, err)
		}
	}
	return converted
}

func sortedSet(ports []uint16) []uint16 { return slices.Compact(slices.Sorted(slices.Values(ports))) }

func without(ports, unwanted []uint16) []uint16 {
	return slices.DeleteFunc(slices.Clone(ports), func(port uint16) bool { return slices.Contains(unwanted, port) })
}

func within(ports, wanted []uint16) []uint16 { return without(ports, without(ports, wanted)) }

func parsePort(number uint32) (uint16, error) {
	if number == 0 || number > math.MaxUint16 {
		return 0, fmt.Errorf("%d is not a port", number)
	}
	return uint16(number), nil
}

var interfaceName = regexp.MustCompile(`^[!-~]{1,15}$`)

func checkInterface(name string) (string, error) {
	if !interfaceName.MatchString(name) || name == "+" {
		return "", fmt.Errorf("%.40q is not an interface name", name)
	}
	return name, nil
}

func lookupUser(field, name string) (uint32, error) {
	id := name
	if found, err := user.Lookup(name); err == nil {
		id = found.Uid
	}
	uid, err := strconv.ParseUint(id, 10, 32)
	if err != nil {
		return 0, errors.New("capture." + field + " names " + strconv.Quote(name) + ", which is not in /etc/passwd; create the account, or give its user id")
	}
	return uint32(uid), nil
}

// spare takes out of inbound capture the ports that the host cannot do
// without, and says what the group's owner may not expect.
func (r Rules) spare(listeners []listener) (spared Rules, warnings []string) {
	sshPorts := sshPorts(os.DirFS("/"), listeners, r.inboundPorts)
	if bypassed := without(r.bypassed, slices.Concat(sshPorts, r.proxyPorts)); len(bypassed) > 0 {
		warnings = append(warnings, r.bypassWarning(bypassed))
	}
	if !r.declared {
		warnings = append(warnings, "the group declares no ports, so no inbound traffic goes through the sidecar; list the application's ports in the WorkloadGroup's template.ports")
	}
	for _, port := range without(r.inboundPorts, r.remembered) {
		if slices.Contains(sshPorts, port) {
			warnings = append(warnings, fmt.Sprintf("port %d is not captured, because SSH uses it; give the application another port", port))
		} else if slices.Contains(r.proxyPorts, port) {
			warnings = append(warnings, fmt.Sprintf("port %d is not captured, because the sidecar uses it; give the application another port", port))
		}
	}
	r.inboundPorts = without(r.inboundPorts, slices.Concat(sshPorts, r.proxyPorts))
	return r, warnings
}
