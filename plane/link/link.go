package link

import (
	"bytes"
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/attest"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/enrol"
	"mesh.internal/onboarding/plane/hosts"
	"mesh.internal/onboarding/plane/kind"
	"mesh.internal/onboarding/plane/link/listener"
)

const (
	// A host may send this many messages a second, beyond a burst. More are slowed down.
	messageRate  = 10
	messageBurst = 30
)

type linkStream = onboardingv1.OnboardingService_LinkServer

// Link implements the protocol's call of that name.
func (s *Server) Link(stream linkStream) error {
	ctx := stream.Context()
	in := newInbox(ctx, stream.Recv)
	from, err := greet(s, in, func(challenge *onboardingv1.Challenge) error {
		return stream.Send(&onboardingv1.LinkResponse{Message: &onboardingv1.LinkResponse_Challenge{Challenge: challenge}})
	})
	if err == nil {
		err = s.link(stream, in, from)
	}
	return s.refuse(ctx, from, err)
}

func (s *Server) link(stream linkStream, in inbox[*onboardingv1.LinkRequest], from *peer) error {
	// The state comes first, so that a host whose state is refused spends no token.
	state, err := checkState(in.next(helloTimeout, nil).GetState())
	if err != nil {
		return err
	}
	known, unknown := s.Enroller.OfKey(stream.Context(), from.hello.GetPublicKey(), from.group())
	returning := unknown == nil && enrol.Barred(known) == nil && s.joins.favours(known.Name)
	enrollment, err := s.enrol(stream.Context(), from, returning)
	if err != nil {
		return err
	}
	listener.LiftLimits(stream.Context())
	session, err := s.Hosts.Attach(enrollment, from.hello, from.source, state, returning)
	if err != nil {
		return err
	}
	s.logged.Remove(from.logKey())
	s.Log.Info("admitted a host", "audit", "admit", "group", from.group(), "host", enrollment.Spec.Host, "source", from.source)
	s.Metrics.Admissions.WithLabelValues(string(kind.TraitsOf(enrollment.Spec.Identity).Name)).Inc()
	s.Metrics.Links.Inc()
	defer s.Metrics.Links.Dec()
	if enrollment.Spec.Cloud != nil {
		go s.Enroller.Recheck(stream.Context(), enrollment.Name, attest.HintOf(from.evidence), s.CloudRecheck)
	}
	from.evidence = nil

	held := &heldLink{Server: s, stream: stream, session: session, host: enrollment.Spec.Host, inspections: newInspections(stream.Context().Done())}
	s.inspectable.Store(enrol.HostKey(enrollment), held.inspections)
	ending, err := held.run(in)
	s.inspectable.CompareAndDelete(enrol.HostKey(enrollment), held.inspections)
	s.Hosts.Detach(session, ending)
	return err
}

// enrol gives a join its turn.
func (s *Server) enrol(ctx context.Context, from *peer, returning bool) (*onboarding.Enrollment, error) {
	select {
	case <-s.stopping:
		return nil, moving()
	default:
	}
	if !s.Replica.InTouch() {
		return nil, outOfTouch()
	}
	leave, err := s.joins.enter(ctx, returning)
	if err != nil {
		return nil, err
	}
	defer leave()

	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	return s.Enroller.Enrol(ctx, enrol.Join{
		PlaneName: from.hello.GetPlaneName(), Digest: from.digest, Key: from.hello.GetPublicKey(),
		Group: from.group(), Workload: from.hello.GetWorkload(), Evidence: from.evidence, Source: from.source,
	})
}

func outOfTouch() *onboardingv1.Refusal {
	return onboardingv1.Refuse(onboardingv1.Refusal_REASON_UNAVAILABLE, "check the cluster; the agent keeps retrying", "the plane cannot reach the Kubernetes API")
}

// heldLink is a link whose host has been admitted.
type heldLink struct {
	*Server
	stream      linkStream
	session     *hosts.Session
	host        string
	roots       []byte
	inspections *inspections
}

func (l *heldLink) run(in inbox[*onboardingv1.LinkRequest]) (hosts.Ending, error) {
	lastHeard := time.Now()
	silence := time.NewTimer(l.Timing.LinkSilence())
	defer silence.Stop()
	pace := rate.NewLimiter(messageRate, messageBurst)
	stopping, handOver := l.stopping, (<-chan time.Time)(nil)

	for err := l.welcome(); ; {
		if refusal := onboardingv1.RefusalOf(err); refusal != nil {
			return hosts.Ending{}, refusal
		} else if err != nil {
			return hosts.Ending{LastHeard: lastHeard}, nil
		}
		select {
		case message, open := <-in.messages:
			if !open {
				return hosts.Ending{LastHeard: time.Now()}, nil
			}
			lastHeard = time.Now()
			// The pieces of an inspection are paced by their receipts. Waiting here for them would hold up the reports behind them.
			if !l.inspections.take(message.GetInspectionOutput()) {
				err = errors.Join(pace.Wait(in.ctx), l.hear(message))
			}
			silence.Reset(l.Timing.LinkSilence())
		case <-l.session.Pending():
			err = l.deliver(l.session.Take())
		case message := <-l.inspections.outbox:
			err = l.send(message)
		case <-silence.C:
			return hosts.Ending{Silent: true, LastHeard: lastHeard}, busy("the plane heard nothing from the host for %s", l.Timing.LinkSilence())
		case <-stopping:
			stopping, handOver = nil, l.turnToMove()
		case <-handOver:
			err = moving()
		}
	}
}

func (l *heldLink) hear(message *onboardingv1.LinkRequest) error {
	switch {
	case message.GetState() != nil:
		state, err := checkState(message.GetState())
		if err == nil {
			l.Hosts.Report(l.session, state)
		}
		return err
	case message.GetHeartbeat() == nil:
		// From a newer agent, perhaps.
		return nil
	case !l.Replica.InTouch():
		// The other replicas take this one for dead, and would withdraw its hosts.
		return outOfTouch()
	case !bytes.Equal(l.roots, l.TrustBundle()):
		return l.welcome()
	default:
		return l.send(&onboardingv1.LinkResponse{Message: &onboardingv1.LinkResponse_Heartbeat{Heartbeat: &onboardingv1.Heartbeat{Time: timestamppb.Now()}}})
	}
}

func (l *heldLink) welcome() error {
	l.roots = l.TrustBundle()
	return l.send(&onboardingv1.LinkResponse{Message: &onboardingv1.LinkResponse_Welcome{Welcome: &onboardingv1.Welcome{
		HostName: l.host, HeartbeatInterval: durationpb.New(l.Timing.Heartbeat()), PlaneRoots: l.roots, Replica: l.Replica.Name(),
	}}})
}

func (l *heldLink) deliver(orders hosts.Orders) error {
	if orders.Refusal != nil {
		return orders.Refusal
	}
	var messages []*onboardingv1.LinkResponse
	for _, token := range orders.Tokens {
		messages = append(messages, &onboardingv1.LinkResponse{Message: &onboardingv1.LinkResponse_MeshToken{MeshToken: token}})
	}
	if orders.Boot != nil {
		messages = append(messages, &onboardingv1.LinkResponse{Message: &onboardingv1.LinkResponse_BootConfig{BootConfig: orders.Boot}})
	}
	if orders.Standing != nil {
		messages = append(messages, &onboardingv1.LinkResponse{Message: &onboardingv1.LinkResponse_Standing{Standing: orders.Standing}})
	}
	for _, message := range messages {
		if err := l.send(message); err != nil {
			return err
		}
	}
	return nil
}

// send gives up on a host that does not read, which would otherwise stay
// connected in the records for as long as it liked.
func (l *heldLink) send(message *onboardingv1.LinkResponse) error {
	return sendWithin(l.stream.Context(), l.Timing.LinkSilence(), func() error { return l.stream.Send(message) })
}
