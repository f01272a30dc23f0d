package link

import (
	"bytes"
	"context"
	"math"
	"net"
	"time"

	"k8s.io/apimachinery/pkg/types"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

const (
	// A sidecar needs two, and a few more while it replaces them.
	maxTunnelsPerHost = 8
	// A tunnel waits with a small buffer, and has a large one only for as long as istiod fills it.
	idleBuffer, pushBuffer = 256, 16 << 10
)

type tunnelStream = onboardingv1.OnboardingService_TunnelServer

// Tunnel implements the protocol's call of that name.
func (s *Server) Tunnel(stream tunnelStream) error {
	in := newInbox(stream.Context(), stream.Recv)
	from, enrollment, err := greetEnrolled(s, in, func(challenge *onboardingv1.Challenge) error {
		return stream.Send(&onboardingv1.TunnelResponse{Message: &onboardingv1.TunnelResponse_Challenge{Challenge: challenge}})
	})
	if err == nil {
		err = s.perHost.within("tunnel", enrollment.Name, maxTunnelsPerHost, func() error { return s.tunnel(stream, in, enrollment) })
	}
	return s.refuse(stream.Context(), from, err)
}

func (s *Server) tunnel(stream tunnelStream, in inbox[*onboardingv1.TunnelRequest], enrollment *onboarding.Enrollment) error {
	istiod, err := s.Router.Dial(stream.Context(), enrollment, in.next(helloTimeout, nil))
	if err != nil {
		return err
	}
	s.Metrics.Tunnels.Inc()
	defer s.Metrics.Tunnels.Dec()
	ctx, end := context.WithCancelCause(in.reading)
	defer end(nil)
	context.AfterFunc(ctx, func() { _ = istiod.Close() })
	defer s.Router.Watch(enrollment, func(refusal *onboardingv1.Refusal) { end(refusal) })()
	defer s.keepReviewing(ctx, enrollment, end).Stop()
	defer context.AfterFunc(s.stopping, func() {
		select {
		case <-s.turnToMove():
			end(nil)
		case <-ctx.Done():
		}
	})()

	in.intercept(func(message *onboardingv1.TunnelRequest) bool {
		if _, err := istiod.Write(message.GetData()); err != nil {
			end(nil)
		}
		return true
	})
	relay(istiod, stream)
	if refusal := onboardingv1.RefusalOf(context.Cause(ctx)); refusal != nil {
		return refusal
	}
	return nil
}

// keepReviewing authorises a tunnel again at intervals, until ctx ends.
func (s *Server) keepReviewing(ctx context.Context, enrollment *onboarding.Enrollment, end context.CancelCauseFunc) (review *time.Timer) {
	key, group := enrollment.Spec.PublicKey, types.NamespacedName{Namespace: enrollment.Spec.Namespace, Name: enrollment.Spec.Group}
	// The timer must not fire before it has been assigned.
	review = time.AfterFunc(math.MaxInt64, func() {
		_, err := s.Enroller.AuthorizeKey(ctx, key, group)
		if refusal := onboardingv1.RefusalOf(err); refusal != nil {
			end(refusal)
		}
		if ctx.Err() == nil {
			review.Reset(s.Timing.TunnelReview())
		}
	})
	review.Reset(s.Timing.TunnelReview())
	return review
}

// relay sends what istiod says until either side has gone.
func relay(istiod net.Conn, stream tunnelStream) {
	idle := make([]byte, idleBuffer)
	for buffer := idle; ; {
		n, err := istiod.Read(buffer)
		message := &onboardingv1.TunnelResponse{Message: &onboardingv1.TunnelResponse_Data{Data: bytes.Clone(buffer[:n])}}
		if n > 0 && sendWithin(stream.Context(), chunkTimeout, func() error { return stream.Send(message) }) != nil || err != nil {
			return
		}
		if n < len(buffer) {
			buffer = idle
		} else if n == idleBuffer {
			buffer = make([]byte, pushBuffer)
		}
	}
}
