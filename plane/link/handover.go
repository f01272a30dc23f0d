package link

import (
	"context"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

const (
	// handOverPace is each link's share of the time over which a stopping replica ends its streams.
	handOverPace = 2 * time.Millisecond
	maxHandOver  = 15 * time.Second
	// handOverGrace is for the last writes and downloads. With the rest it fits in a pod's 30 s.
	handOverGrace = 5 * time.Second
)

// HandOver stops a server. It ends links and tunnels a few at a time, so that
// the other replicas can keep up, and waits for the hosts' records to be closed.
func (s *Server) HandOver(server *grpc.Server) {
	s.beginHandOver(s.Hosts.Sessions())
	ctx, cancel := context.WithTimeout(context.Background(), s.handOverTime+handOverGrace)
	defer cancel()
	context.AfterFunc(ctx, server.Stop)
	server.GracefulStop()
	for s.Hosts.Sessions() > 0 && ctx.Err() == nil {
		time.Sleep(20 * time.Millisecond)
	}
}

func (s *Server) beginHandOver(links int) {
	s.handOverTime = min(time.Duration(links+1)*handOverPace, maxHandOver)
	s.stop()
}

// turnToMove fires when a stream of a stopping replica should end.
func (s *Server) turnToMove() <-chan time.Time {
	return time.After(rand.N(s.handOverTime)) //nolint:gosec // Jitter.
}

func moving() *onboardingv1.Refusal {
	return onboardingv1.Refuse(onboardingv1.Refusal_REASON_UNAVAILABLE, "none is needed; the agent moves to another", "this replica of the plane is stopping")
}
