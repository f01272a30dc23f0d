package plane

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"mesh.internal/onboarding/plane/attest"
	"mesh.internal/onboarding/plane/authority"
	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/hosts"
	"mesh.internal/onboarding/plane/packages"
)

const (
	minLostAfter = 3 * time.Second
	// minTokenTTL is the least that Kubernetes grants.
	minTokenTTL = 10 * time.Minute
)

// Options are a replica's settings. Their errors name the flags of `serve`.
type Options struct {
	// Replica is this copy's name, and Namespace the plane's own.
	Replica, Namespace string
	// Namespaces are those that hosts may join, unless AllNamespaces is set.
	Namespaces    []string
	AllNamespaces bool

	Listen, HealthListen string
	// PeerAddress is the host at which other replicas reach this one's Listen port.
	PeerAddress string
	// Profiling serves Go's profiles on the health port.
	Profiling bool
	// Endpoint is the advertised host:port, and Aliases are the plane's other names.
	Endpoint string
	Aliases  []string
	TLS      authority.TLS

	IstioNamespace string
	// ClusterName is Istio's cluster id if empty.
	ClusterName string
	// IstiodUpstreams gives, by revision, where tunnels go in place of istiod's Service.
	IstiodUpstreams map[string]string
	Boot            boot.Settings
	MeshTokenTTL    time.Duration

	Identity     attest.Config
	CloudRecheck time.Duration
	Timing       hosts.Timing
	Retention    hosts.Retention
	// AskRanges are the addresses at which the sidecars of silent hosts may be asked, and ScrapeRanges those that Prometheus is given.
	AskRanges, ScrapeRanges []netip.Prefix

	// PackageDir holds the agent's own packages.
	PackageDir string
	// AgentReleaseDir holds more releases of the agent, for agent rollouts.
	AgentReleaseDir string
	Sidecars        packages.Sources
}

func (o Options) serves(namespace string) bool {
	return o.AllNamespaces || slices.Contains(o.Namespaces, namespace)
}

// names are those by which hosts may know the plane.
func (o Options) names() []string {
	host, _, _ := net.SplitHostPort(o.Endpoint)
	return append([]string{host}, o.Aliases...)
}

// peerAddress is empty if nothing says where this replica is.
func (o Options) peerAddress() string {
	host, port, _ := net.SplitHostPort(o.Listen)
	if ip, _ := netip.ParseAddr(host); o.PeerAddress != "" || ip.IsUnspecified() {
		host = o.PeerAddress
	}
	if host == "" {
		return ""
	}
	return net.JoinHostPort(host, port)
}

// Validate says which setting cannot work.
func (o Options) Validate() error {
	host, port, err := net.SplitHostPort(o.Endpoint)
	number, _ := strconv.ParseUint(port, 10, 16)
	switch {
	case err != nil || host == "" || number == 0:
		return fmt.Errorf("--advertise is %q; give the HOST:PORT at which hosts reach the plane", o.Endpoint)
	case o.AllNamespaces == (len(o.Namespaces) > 0):
		return errors.New("either list the namespaces that hosts may join in --namespaces, or pass --all-namespaces")
	case (o.TLS.CertFile == "") != (o.TLS.KeyFile == ""):
		return errors.New("--tls-cert and --tls-key go together; give both or neither")
	case o.TLS.Plaintext && o.TLS.CertFile != "":
		return errors.New("--plaintext and --tls-cert exclude each other; give the certificate to the gateway that ends TLS")
	case o.Timing.LostAfter < minLostAfter:
		return fmt.Errorf("--lost-after is %s; the least is %s", o.Timing.LostAfter, minLostAfter)
	case o.Timing.RemoveAfter < o.Timing.LostAfter:
		return fmt.Errorf("--remove-after is %s; it must be at least --lost-after, which is %s", o.Timing.RemoveAfter, o.Timing.LostAfter)
	case o.MeshTokenTTL < minTokenTTL:
		return fmt.Errorf("--mesh-token-ttl is %s; Kubernetes grants no less than %s", o.MeshTokenTTL, minTokenTTL)
	case o.CloudRecheck <= 0:
		return fmt.Errorf("--cloud-recheck is %s; give a time above 0", o.CloudRecheck)
	case min(o.Boot.PropagationDelay, o.Timing.Grace, o.Timing.BrakeLimit, o.Retention.AttestedHosts,
		o.Retention.TokenHosts, o.Retention.EphemeralHosts, o.Retention.Tokens) < 0:
		return errors.New("a duration is negative; give 0 or more")
	}
	return nil
}
