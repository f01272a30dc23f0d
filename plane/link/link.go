package link

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/attest"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/enroll"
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
	enrolled := unknown == nil && enroll.Barred(known) == nil
	returning := enrolled && s.joins.favours(known.Name)
	enrollment, err := s.enroll(stream.Context(), from, enrolled, returning)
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
		go s.Enroller.Recheck(stream.Context(), enrollment.Name, attest.HintOf(from.evidence), s.CloudRecheck, s.Timing.LostAfter)
	}
	from.evidence = nil

	held := &heldLink{Server: s, stream: stream, session: session, host: enrollment.Spec.Host, inspections: newInspections(stream.Context().Done())}
	s.inspectable.Store(enroll.HostKey(enrollment), held.inspections)
	ending, err := held.run(in)
	s.inspectable.CompareAndDelete(enroll.HostKey(enrollment), held.inspections)
	s.Hosts.Detach(session, ending)
	return err
}

// enroll gives a join its turn.
func (s *Server) enroll(ctx context.Context, from *peer, enrolled, returning bool) (*onboarding.Enrollment, error) {
	if s.stopping.Err() != nil {
		return nil, moving()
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
	return s.Enroller.Enroll(ctx, enroll.Join{
		PlaneName: from.hello.GetPlaneName(), Digest: from.digest, Key: from.hello.GetPublicKey(),
		Group: from.group(), Workload: from.hello.GetWorkload(), Evidence: from.evidence, Source: from.source, Enrolled: enrolled,
	})
}

func outOfTouch() *onboardingv1.Refusal {
	return onboardingv1.Refuse(onboardingv1.Refusal_REASON_UNAVAILABLE,
		"check the cluster; the agent keeps retrying", "the plane cannot reach the Kubernetes API")
}

// heldLink is a link whose host has been admitted.
type heldLink struct {
	*Server
	stream      linkStream
	session     *hosts.Session
	host        string
	inspections *inspections

	// The inbox's goroutine shares these.
	roots     atomic.Pointer[[]byte]
	lastHeard atomic.Pointer[time.Time]
	silence   *time.Timer
	pace      *rate.Limiter
	sending   sync.Mutex
}

func (l *heldLink) run(in inbox[*onboardingv1.LinkRequest]) (hosts.Ending, error) {
	l.silence, l.pace = time.NewTimer(l.Timing.LinkSilence()), rate.NewLimiter(messageRate, messageBurst)
	defer l.silence.Stop()
	l.noteHeard()
	stopping, handOver := l.stopping.Done(), (<-chan time.Time)(nil)

	err := l.welcome()
	in.intercept(l.answerHeartbeat)
	for {
		if refusal := onboardingv1.RefusalOf(err); refusal != nil {
			return hosts.Ending{}, refusal
		} else if err != nil {
			return hosts.Ending{LastHeard: *l.lastHeard.Load()}, nil
		}
		select {
		case message, open := <-in.messages:
			if !open {
				return hosts.Ending{LastHeard: time.Now()}, nil
			}
			l.noteHeard()
			// The pieces of an inspection are paced by their receipts. Waiting here for them would hold up the reports behind them.
			if !l.inspections.take(message.GetInspectionOutput()) {
				err = errors.Join(l.pace.Wait(in.ctx), l.hear(message))
			}
			l.silence.Reset(l.Timing.LinkSilence())
		case <-l.session.Pending():
			err = l.deliver(l.session.Take())
		case message := <-l.inspections.outbox:
			err = l.send(message)
		case <-l.silence.C:
			return l.endInSilence()
		case <-stopping:
			stopping, handOver = nil, l.turnToMove()
		case <-handOver:
			err = moving()
		}
	}
}

func (l *heldLink) noteHeard() {
	l.lastHeard.Store(new(time.Now()))
	l.silence.Reset(l.Timing.LinkSilence())
}

// answerHeartbeat is nearly all that an idle plane does. It leaves to hear whatever needs a decision or a wait.
// If the host does not read the answer, it is heard no more, and so its link ends.
func (l *heldLink) answerHeartbeat(message *onboardingv1.LinkRequest) bool {
	if message.GetHeartbeat() == nil || !l.Replica.InTouch() || !l.knowsRoots() || !l.sending.TryLock() {
		return false
	}
	defer l.sending.Unlock()
	if !l.pace.Allow() {
		return false
	}
	l.noteHeard()
	_ = l.stream.Send(heartbeat()) // A stream that cannot send fails its next read too.
	return true
}

func (l *heldLink) endInSilence() (hosts.Ending, error) {
	ending := hosts.Ending{LastHeard: *l.lastHeard.Load()}
	if !l.sending.TryLock() {
		listener.NoteStalled(l.stream.Context())
		return ending, nil
	}
	defer l.sending.Unlock()
	ending.Silent = true
	return ending, busy("the plane heard nothing from the host for %s", l.Timing.LinkSilence())
}

func (l *heldLink) knowsRoots() bool { return bytes.Equal(*l.roots.Load(), l.TrustBundle()) }

func heartbeat() *onboardingv1.LinkResponse {
	return &onboardingv1.LinkResponse{Message: &onboardingv1.LinkResponse_Heartbeat{Heartbeat: &onboardingv1.Heartbeat{Time: timestamppb.Now()}}}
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
	case !l.knowsRoots():
		return l.welcome()
	default:
		return l.send(heartbeat())
	}
}

func (l *heldLink) welcome() error {
	roots := l.TrustBundle()
	l.roots.Store(&roots)
	return l.send(&onboardingv1.LinkResponse{Message: &onboardingv1.LinkResponse_Welcome{Welcome: &onboardingv1.Welcome{
		HostName: l.host, HeartbeatInterval: durationpb.New(l.Timing.Heartbeat()), PlaneRoots: roots, Replica: l.Replica.Name(),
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
	return sendWithin(l.stream.Context(), l.Timing.LinkSilence(), func() error {
		l.sending.Lock()
		defer l.sending.Unlock()
		return l.stream.Send(message)
	})
}
