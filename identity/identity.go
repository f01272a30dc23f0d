// Package identity gathers what vouches for a host: a cloud's signed proof, or
// a JWT from a file or a plugin. It also learns the host's addresses and when
// its cloud is about to take it away. It judges nothing; the plane does.
package identity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// Kind says where a host's identity comes from.
type Kind string

// The kinds of identity.
const (
	KindNone   Kind = "none"
	KindAWS    Kind = "aws"
	KindECS    Kind = "ecs"
	KindGCP    Kind = "gcp"
	KindAzure  Kind = "azure"
	KindCustom Kind = "custom"
)

// Config chooses and tunes a source. Its zero value detects the cloud.
type Config struct {
	// Kind overrides detection.
	Kind Kind
	// Sysfs is where sysfs is mounted, if not at /sys.
	Sysfs string
	// Getenv reads the environment, if not the process's.
	Getenv func(name string) string
	// Endpoint is the base URL of the metadata service, if not the cloud's own.
	Endpoint string
	// Dial opens connections to the metadata service.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// IgnoreNotices has the cloud's termination notices go unread.
	IgnoreNotices bool
	// ApproveEvents has an Azure VM drain at once for a restart that a user asked for, so that Approve can let it go ahead.
	ApproveEvents bool
	// WarmPool has an EC2 instance wait until Auto Scaling has given it a target state.
	WarmPool bool
	// NeedsPublicAddress makes it an error that the cloud cannot say whether the host has one.
	NeedsPublicAddress bool

	// Credentials and HostInfo serve KindCustom.
	Credentials []Credential
	HostInfo    *Plugin
	// Audience is what plugins are asked for, if not the plane's name.
	Audience string
	// PluginAccount is whom plugins run as. Nil means the agent's own account.
	PluginAccount *syscall.Credential
	// PluginTimeout limits one run of a plugin.
	PluginTimeout time.Duration
	// A plugin that failed is not run again for a time that doubles between these.
	PluginBackoff, PluginMaxBackoff time.Duration

	Log *slog.Logger
}

// Host is what a host's cloud or plugin says of it. None of it is signed.
type Host struct {
	// InstanceID is empty outside a cloud.
	InstanceID string
	// Addresses has IPv4 before IPv6. It is empty if nothing knows better than
	// the host's own interfaces.
	Addresses []*onboardingv1.Address
	// OtherInterfaces has the addresses of an Azure VM's interfaces other than the primary one.
	OtherInterfaces [][]*onboardingv1.Address
	// Locality is region/zone, or empty.
	Locality string
}

// cloud is one cloud's metadata service.
type cloud interface {
	evidence(ctx context.Context, planeName string, digest onboardingv1.Digest) (*onboardingv1.Evidence, error)
	describe(ctx context.Context) (Host, error)
	// notice says why the host should not serve, or nothing. The host has
	// already acted on a notice if draining is set.
	notice(ctx context.Context, draining bool) (string, error)
	// idle waits until it is worth asking for a notice again.
	idle(ctx context.Context)
}

// Source is a host's identity. It is safe for concurrent use.
type Source struct {
	kind   Kind
	cloud  cloud
	custom *custom
	log    *slog.Logger
	// ignoresNotices leaves the cloud unasked, since on Azure asking is what makes restarts wait.
	ignoresNotices bool
	draining       atomic.Bool
}

// New returns the source that the configuration names, or else the one that
// the environment or the hardware suggests. It does not use the network.
func New(config Config) (*Source, error) {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	if config.Getenv == nil {
		config.Getenv = os.Getenv
	}
	source := &Source{kind: config.Kind, log: config.Log, ignoresNotices: config.IgnoreNotices}
	// A task sees the hardware of the EC2 instance that it runs on.
	if source.kind == "" && config.Getenv(ecsMetadataVariable) != "" {
		source.kind = KindECS
	}
	if source.kind == "" {
		source.kind = detect(config.Sysfs)
	}
	var err error
	switch source.kind {
	case KindNone:
	case KindAWS:
		source.cloud, err = newAWS(config)
	case KindECS:
		source.cloud, err = newECS(config)
	case KindGCP:
		source.cloud, err = newGCP(config)
	case KindAzure:
		source.cloud, err = newAzure(config)
	case KindCustom:
		source.custom = newCustom(config)
		if len(config.Credentials) == 0 {
			source.kind = KindNone
		}
	default:
		err = fmt.Errorf("%q is not a kind of identity; use aws, gcp, azure or custom", source.kind)
	}
	if err != nil {
		return nil, err
	}
	return source, nil
}

// Kind says what vouches for the host.
func (s *Source) Kind() Kind { return s.kind }

// Evidence returns a proof for the named plane that, on a cloud, carries the
// digest. Successive attempts take turns among several custom credentials.
func (s *Source) Evidence(ctx context.Context, planeName string, digest onboardingv1.Digest, attempt int) (*onboardingv1.Evidence, error) {
	switch {
	case s.cloud != nil:
		ctx, cancel := context.WithTimeout(ctx, metadataBudget)
		defer cancel()
		return s.cloud.evidence(ctx, planeName, digest)
	case s.kind == KindCustom:
		return s.custom.evidence(ctx, planeName, attempt)
	}
	return nil, errors.New("this host has no identity: it is on no known cloud; give it a join token, or set host in the agent's configuration")
}

// Describe returns the host's instance id, addresses and locality.
func (s *Source) Describe(ctx context.Context) (Host, error) {
	switch {
	case s.cloud != nil:
		ctx, cancel := context.WithTimeout(ctx, metadataBudget)
		defer cancel()
		return s.cloud.describe(ctx)
	case s.custom != nil:
		return s.custom.describe(ctx)
	}
	return Host{}, nil
}

// addAddress adds what a metadata service gave as an address, unless it gave none.
func (h *Host) addAddress(text string, reach onboardingv1.Address_Type) error {
	if text == "" {
		return nil
	}
	ip, err := netip.ParseAddr(text)
	if err != nil || ip.Zone() != "" {
		return fmt.Errorf("%.60q is not an IP address", text)
	}
	h.Addresses = append(h.Addresses, &onboardingv1.Address{Ip: ip.Unmap().String(), Type: reach})
	return nil
}
