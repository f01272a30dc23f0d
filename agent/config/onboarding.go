package config

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

const (
	onboardingKind = "OnboardingConfiguration"
	defaultPort    = 15443
)

// Onboarding is Tetrate's OnboardingConfiguration: which group to join, and where.
type Onboarding struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Endpoint is where the plane is. By default it comes from the join token; Tetrate requires it.
	Endpoint Endpoint `json:"onboardingEndpoint"`
	// Group is the WorkloadGroup to join. By default it comes from the join token; Tetrate requires it. A host stays in its group until it
	// runs `leave`.
	Group    Group              `json:"workloadGroup"`
	Workload Workload           `json:"workload,omitzero"`
	Settings OnboardingSettings `json:"settings"`
}

// Endpoint is where the plane is.
type Endpoint struct {
	// Host is the plane's DNS name or IP address. `host:port` works too.
	Host string `json:"host"`
	// Port is the plane's port. By default it is the join token's, or else 15443.
	Port uint16 `json:"port"`
	// Security says how the connection to the plane is protected. Set `tls`, which is the default, or `none`.
	Security TransportSecurity `json:"transportSecurity"`
}

// Address returns host:port.
func (e Endpoint) Address() string { return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port))) }

// TransportSecurity has exactly one field set.
type TransportSecurity struct {
	TLS *TLS `json:"tls,omitempty"`
	// None turns TLS off. Anyone on the network path can then steal the join token and choose the sidecar that the host runs.
	None *struct{} `json:"none,omitempty"`
}

// TLS says how to verify the plane.
type TLS struct {
	// SNI is the name to send and to verify in the plane's certificate. By default it is the host.
	SNI string `json:"sni"`
	// InsecureSkipVerify accepts any certificate. Anyone on the network path can then steal the join token and choose the sidecar that the
	// host runs.
	InsecureSkipVerify bool `json:"insecureSkipVerify"`
}

// Group names a WorkloadGroup.
type Group struct {
	// Namespace is the namespace of the WorkloadGroup.
	Namespace string `json:"namespace"`
	// Name is the name of the WorkloadGroup.
	Name string `json:"name"`
}

func (g Group) String() string { return g.Namespace + "/" + g.Name }

// Workload is what the host adds to its group's template.
type Workload struct {
	// Labels are up to 64 labels for the host's WorkloadEntry. The group's labels win. Unlike Tetrate, the plane refuses the keys of Istio
	// and Kubernetes.
	Labels map[string]string `json:"labels,omitempty"`
}

// OnboardingSettings says how the mesh reaches the host.
type OnboardingSettings struct {
	// ConnectedOver is `VPC`, the default, to register the host's private address, or `INTERNET` to register its public one.
	ConnectedOver Network `json:"connectedOver"`
}

// Network is a kind of address.
type Network string

// The kinds of address.
const (
	VPC      Network = "VPC"
	Internet Network = "INTERNET"
)

// AddressType returns the network as the protocol names it.
func (n Network) AddressType() onboardingv1.Address_Type {
	if n == Internet {
		return onboardingv1.Address_TYPE_INTERNET
	}
	return onboardingv1.Address_TYPE_VPC
}

var (
	dnsLabel   = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`)
	dnsName    = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`)
	hostName   = regexp.MustCompile(`^\w[-\w]*(\.\w[-\w]*)*\.?$`)
	labelValue = regexp.MustCompile(`^[A-Za-z0-9]([-\w.]*[A-Za-z0-9])?$`)
)

func parseOnboarding(origin, text string) (Onboarding, error) {
	o := Onboarding{APIVersion: apiVersion, Kind: onboardingKind, Settings: OnboardingSettings{ConnectedOver: VPC}}
	d := decodeDocument(origin, text, onboardingKind, &o)
	o.Endpoint.normalise(d)
	d.atMostOne("onboardingEndpoint.transportSecurity", "tls", "none")
	o.Group.check(d)
	checkLabels(d, "workload.labels", o.Workload.Labels)
	return o, d.err
}

func checkLabels(d *document, path string, labels map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		at, value := entry(path, key), labels[key]
		d.require(isLabelKey(key), at, "this is not a label key; use up to 63 letters, digits, '-', '_' and '.', after an optional prefix such as example.com/")
		d.require(value == "" || isLabelValue(value), at,
			quote(value)+" is not a label value; use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end")
	}
}

func isLabelValue(text string) bool { return len(text) <= 63 && labelValue.MatchString(text) }

func isLabelKey(key string) bool {
	if prefix, name, ok := strings.Cut(key, "/"); ok {
		return len(prefix) <= 253 && dnsName.MatchString(prefix) && isLabelValue(name)
	}
	return isLabelValue(key)
}

// normalise moves a port that was written as part of the host to its own field.
func (e *Endpoint) normalise(d *document) {
	const at = "onboardingEndpoint.host"
	e.Host = strings.TrimSpace(e.Host)
	if e.Host == "" {
		return
	}
	d.require(!strings.Contains(e.Host, "/"), at, "this is a URL; give only the name or address, such as plane.example.com")
	if host, portText, err := net.SplitHostPort(e.Host); err == nil {
		port, err := parsePort(portText)
		d.require(err == nil, at, fmt.Sprint(err))
		d.require(e.Port == 0 || e.Port == port, at, fmt.Sprintf("it names port %d, but onboardingEndpoint.port is %d; keep one of them", port, e.Port))
		e.Host, e.Port = host, port
	}
	if ip, err := netip.ParseAddr(strings.Trim(e.Host, "[]")); err == nil {
		e.Host = ip.String()
		return
	}
	d.require(len(e.Host) <= 253 && hostName.MatchString(e.Host), at, quote(e.Host)+" is not a host name or IP address; write one such as plane.example.com")
}

func (g Group) check(d *document) {
	if g == (Group{}) {
		return
	}
	d.require(g.Name != "", "workloadGroup.name", "it is missing; set it to the name of the WorkloadGroup")
	d.require(g.Namespace != "", "workloadGroup.namespace", "it is missing; set it to the namespace of the WorkloadGroup")
	d.require(len(g.Namespace) <= 63 && dnsLabel.MatchString(g.Namespace), "workloadGroup.namespace",
		quote(g.Namespace)+" is not a namespace; use up to 63 lower-case letters, digits and '-'")
	d.require(len(g.Name) <= 253 && dnsName.MatchString(g.Name), "workloadGroup.name",
		quote(g.Name)+" is not the name of a WorkloadGroup; use lower-case letters, digits, '-' and '.'")
}

// complete fills in what the document left out, from the token and the defaults.
func (o *Onboarding) complete(token *onboardingv1.JoinToken) error {
	if token != nil {
		if err := o.adopt(token); err != nil {
			return err
		}
	}
	// With no host yet, an enrollment may still bring a port.
	if o.Endpoint.Host != "" {
		o.Endpoint.Port = cmp.Or(o.Endpoint.Port, defaultPort)
	}
	if security := &o.Endpoint.Security; security.None == nil {
		security.TLS = cmp.Or(security.TLS, &TLS{})
		security.TLS.SNI = cmp.Or(security.TLS.SNI, o.Endpoint.Host)
	}
	var missing []string
	if o.Endpoint.Host == "" {
		missing = append(missing, "onboardingEndpoint.host")
	}
	if o.Group == (Group{}) {
		missing = append(missing, "workloadGroup")
	}
	if len(missing) > 0 {
		return fmt.Errorf("%w; run `onboarding-agent join` with a join token, or set %s in the %s (by default %s)",
			ErrUnconfigured, strings.Join(missing, " and "), onboardingKind, DefaultOnboardingFile)
	}
	return nil
}

// Resume fills in the plane and the group from an enrollment, for a host whose token is gone.
func (o *Onboarding) Resume(endpoint string, group Group) error {
	group = cmp.Or(o.Group, group)
	return o.complete(&onboardingv1.JoinToken{Endpoint: endpoint, Group: &onboardingv1.GroupName{Namespace: group.Namespace, Name: group.Name}})
}

// adopt lets the document's endpoint win, since a host may have its own route
// to the plane. A token is good for one group only, so the groups must agree.
func (o *Onboarding) adopt(token *onboardingv1.JoinToken) error {
	group := Group{Namespace: token.GetGroup().GetNamespace(), Name: token.GetGroup().GetName()}
	if o.Group != (Group{}) && o.Group != group {
		return fmt.Errorf("the join token is for group %s/%s, but workloadGroup names %s/%s; remove workloadGroup, or use a token for that group",
			group.Namespace, group.Name, o.Group.Namespace, o.Group.Name)
	}
	o.Group = group
	if o.Endpoint.Host != "" {
		return nil
	}
	host, portText, _ := net.SplitHostPort(token.GetEndpoint()) // Parsing the token checked it.
	port, err := parsePort(portText)
	if err != nil {
		return fmt.Errorf("cannot use the endpoint in the join token: %w", err)
	}
	o.Endpoint.Host, o.Endpoint.Port = host, cmp.Or(o.Endpoint.Port, port)
	return nil
}
