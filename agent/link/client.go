// Package link is the agent's side of the protocol: the link itself, downloads
// and tunnels. Each download and each tunnel has a connection of its own, so none can delay the link.
package link

import (
	"context"
	"crypto/ed25519"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"mesh.internal/onboarding/agent/config"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

const (
	maxMessageSize = 1 << 20
	// window bounds what the plane can have in flight on a stream, and so the agent's memory.
	window = 512 << 10
)

// Host is who a client speaks for.
type Host struct {
	Key   ed25519.PrivateKey
	Group config.Group
	// Workload is set for one of a host's several workloads, whose links use Shared.
	Workload string
	Shared   *Shared
	// Instance and Machine tell a restart from a reboot and from a copy, as the protocol describes.
	Instance, Machine string
	// Inspect is nil on a host that answers no inspection.
	Inspect Inspector
}

// Client opens streams to the plane. It is safe for concurrent use.
type Client struct {
	route Route
	host  Host
	trust atomic.Pointer[Trust]

	mu sync.Mutex
	// state is the last that was reported, and reported signals a new one.
	state    *onboardingv1.HostState
	reported chan struct{}
}

// NewClient returns a client that has dialled nothing yet.
func NewClient(route Route, trust Trust, host Host) *Client {
	c := &Client{route: route, host: host, reported: make(chan struct{}, 1)}
	c.trust.Store(&trust)
	return c
}

// connect returns the service on a new connection, which lasts until ctx ends.
func (c *Client) connect(ctx context.Context) (onboardingv1.OnboardingServiceClient, net.Conn, error) {
	conn, err := c.route.open(ctx, *c.trust.Load())
	if err != nil {
		return nil, nil, err
	}
	var used atomic.Bool
	channel, err := grpc.NewClient("passthrough:///"+c.route.Endpoint.Address(),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if used.Swap(true) {
				return nil, net.ErrClosed
			}
			return conn, nil
		}),
		grpc.WithTransportCredentials(secured{insecure.NewCredentials(), c.route.Endpoint.Security.TLS != nil}),
		grpc.WithAuthority(c.route.authority()), grpc.WithDisableRetry(), grpc.WithIdleTimeout(0), grpc.WithReadBufferSize(0),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageSize)),
		grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(window),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second, Timeout: 10 * time.Second}),
	)
	if err != nil {
		_ = conn.Close()
		return nil, nil, err
	}
	context.AfterFunc(ctx, func() {
		_ = channel.Close()
		_ = conn.Close()
	})
	return onboardingv1.NewOnboardingServiceClient(channel), conn, nil
}

// secured has gRPC use the https scheme, which gateways expect, on a connection whose TLS is set up already.
type secured struct {
	credentials.TransportCredentials
	tls bool
}

func (s secured) Info() credentials.ProtocolInfo {
	if s.tls {
		return credentials.ProtocolInfo{SecurityProtocol: "tls"}
	}
	return s.TransportCredentials.Info()
}

func (s secured) Clone() credentials.TransportCredentials { return s }

func (c *Client) hello() *onboardingv1.Hello {
	public, _ := c.host.Key.Public().(ed25519.PublicKey)
	return &onboardingv1.Hello{
		ProtocolVersion: onboardingv1.ProtocolVersion, PlaneName: c.route.Name(), PublicKey: public,
		Group:    &onboardingv1.GroupName{Namespace: c.host.Group.Namespace, Name: c.host.Group.Name},
		Workload: c.host.Workload, Instance: c.host.Instance, Machine: c.host.Machine,
	}
}

// answer returns the proof for a challenge, without evidence, and the digest that it signs.
func (c *Client) answer(challenge *onboardingv1.Challenge) (*onboardingv1.Proof, onboardingv1.Digest) {
	digest := onboardingv1.NewDigest(c.route.Name(), challenge.GetNonce(), c.hello().GetPublicKey())
	return &onboardingv1.Proof{Signature: ed25519.Sign(c.host.Key, digest[:])}, digest
}
