// Package link is the plane's side of the protocol: it authenticates each
// stream, and carries links, downloads, tunnels and inspections.
package link

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/utils/lru"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/enroll"
	"mesh.internal/onboarding/plane/hosts"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/link/listener"
	"mesh.internal/onboarding/plane/link/tunnel"
	"mesh.internal/onboarding/plane/metrics"
	"mesh.internal/onboarding/plane/replica"
)

// The limits of one replica.
const (
	maxMessageSize    = 128 << 10
	maxStreamsPerConn = 32
	maxDownloads      = 32
	joinTimeout       = 45 * time.Second
)

// Options are a server's parts and settings.
type Options struct {
	// Names are those by which hosts may know the plane.
	Names       []string
	TrustBundle func() []byte
	Timing      hosts.Timing
	// CloudRecheck is the interval at which a connected cloud host is looked up again.
	CloudRecheck   time.Duration
	Replica        *replica.Replica
	Enroller       *enroll.Enroller
	Hosts          *hosts.Hosts
	Router         *tunnel.Router
	OpenPackage    OpenPackage
	OpenCompressed OpenCompressed
	// Cluster has the requests that authorise inspections.
	Cluster kube.Cluster
	Metrics *metrics.Metrics
	Log     *slog.Logger
}

// Server implements the protocol.
type Server struct {
	onboardingv1.UnimplementedOnboardingServiceServer
	onboardingv1.UnimplementedOperatorServiceServer
	Options

	unauthenticated *listener.UnauthenticatedSet
	joins           joinLimiter
	downloads       *semaphore.Weighted
	perHost         hostCounts
	// inspectable holds the *inspections of each link, by its host.
	inspectable sync.Map
	// stopping ends when links must move to another replica, which they do over handOverTime.
	stopping     context.Context //nolint:containedctx // Tunnels wait for it with no goroutine.
	stop         context.CancelFunc
	handOverTime time.Duration
	// logged holds the reasons for which each key has been refused since it was last admitted, so that a retry logs nothing.
	logged  *lru.Cache
	logRate *rate.Limiter
}

// NewServer returns a server.
func NewServer(options Options) *Server {
	stopping, stop := context.WithCancel(context.Background())
	return &Server{
		Options:         options,
		unauthenticated: listener.NewUnauthenticatedSet(listener.MaxUnauthenticated),
		joins:           newJoinLimiter(),
		downloads:       semaphore.NewWeighted(maxDownloads),
		stopping:        stopping, stop: stop,
		logged: lru.New(listener.MaxUnauthenticated), logRate: rate.NewLimiter(50, 1000),
	}
}

// GRPC returns a gRPC server for connections on which TLS has already ended.
func (s *Server) GRPC() *grpc.Server {
	server := grpc.NewServer(
		grpc.MaxRecvMsgSize(maxMessageSize), grpc.MaxHeaderListSize(8<<10), grpc.MaxConcurrentStreams(maxStreamsPerConn),
		grpc.ConnectionTimeout(helloTimeout),
		// TLS has its own read buffer, and a fixed window bounds what a peer can have in flight.
		grpc.ReadBufferSize(0), grpc.StaticStreamWindowSize(maxMessageSize), grpc.StaticConnWindowSize(4*maxMessageSize),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: time.Minute, Time: time.Minute, Timeout: 20 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	)
	onboardingv1.RegisterOnboardingServiceServer(server, s)
	onboardingv1.RegisterOperatorServiceServer(server, s)
	return server
}

// busy turns a host away, and spreads the return of all that are.
func busy(format string, args ...any) *onboardingv1.Refusal {
	refusal := onboardingv1.Refuse(onboardingv1.Refusal_REASON_UNAVAILABLE, "none is needed; the agent keeps retrying", format, args...)
	refusal.RetryAfter = durationpb.New(time.Second + rand.N(2*time.Second)) //nolint:gosec // Jitter.
	return refusal
}

// refuse accounts for the error that ends a stream, and hides a fault of the cluster from the peer.
func (s *Server) refuse(stream context.Context, from *peer, err error) error {
	if err == nil || stream.Err() != nil {
		return stream.Err()
	}
	refusal := onboardingv1.RefusalOf(err)
	if refusal == nil {
		refusal = onboardingv1.Refuse(onboardingv1.Refusal_REASON_UNAVAILABLE, "see the plane's log; the agent keeps retrying", "the plane cannot answer now")
	}
	s.Metrics.Refusals.WithLabelValues(refusal.GetReason().String()).Inc()
	key := from.logKey()
	cached, _ := s.logged.Get(key)
	if reasons, _ := cached.([]onboardingv1.Refusal_Reason); !slices.Contains(reasons, refusal.GetReason()) && s.logRate.Allow() {
		s.logged.Add(key, append(slices.Clone(reasons), refusal.GetReason()))
		s.Log.Info("refused a host", "audit", "refuse", "reason", refusal.GetReason().String(), "error", err.Error(),
			"group", from.group(), "key", enroll.Fingerprint(from.hello.GetPublicKey()), "source", from.source)
	}
	return refusal
}
