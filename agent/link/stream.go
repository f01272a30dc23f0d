package link

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"mesh.internal/onboarding/agent/check"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/api/roots"
)

// joinTimeout covers the plane's queue for new hosts, and its questions to a cloud.
const joinTimeout = time.Minute

// stream is one link.
type stream struct {
	*holder
	conn net.Conn
	// shared is nil for a link that has its connection to itself.
	shared  *sharedConn
	wire    onboardingv1.OnboardingService_LinkClient
	silence *time.Timer
}

func (s *stream) dial(ctx context.Context) (service onboardingv1.OnboardingServiceClient, err error) {
	if s.host.Shared == nil {
		service, s.conn, err = s.connect(ctx)
		return service, err
	}
	if s.shared, err = s.host.Shared.use(ctx, s.Client); err != nil {
		return nil, err
	}
	s.conn = s.shared.conn
	return s.shared.service, nil
}

// greet goes as far as the challenge.
func (s *stream) greet(ctx context.Context) (*onboardingv1.Challenge, error) {
	service, err := s.dial(ctx)
	if err != nil {
		return nil, err
	}
	if s.wire, err = service.Link(ctx); err != nil {
		return nil, err
	}
	_ = s.wire.Send(&onboardingv1.LinkRequest{Message: &onboardingv1.LinkRequest_Hello{Hello: s.hello()}})
	message, err := s.wire.Recv()
	if err != nil {
		return nil, err
	}
	if message.GetChallenge() == nil {
		return nil, errors.New("it sent no challenge")
	}
	if s.host.Workload != "" && !message.GetChallenge().GetTakesWorkloads() {
		return nil, &Failure{Reason: "PROTOCOL_VERSION", Check: check.Admission,
			Message: "the plane is too old for a host with several workloads", Fix: "upgrade it; the agent keeps retrying"}
	}
	s.skew = time.Since(message.GetChallenge().GetTime().AsTime())
	return message.GetChallenge(), nil
}

// open goes as far as the proof.
func (s *stream) open(ctx context.Context) error {
	challenge, err := s.greet(ctx)
	if err != nil {
		return err
	}
	s.silence.Stop()
	if !s.enrolled && Skewed(s.skew) != nil {
		return Skewed(s.skew)
	}
	proof, digest := s.answer(challenge)
	if proof.Evidence, err = s.evidence(ctx, s.route.Name(), digest, s.refusals); err != nil {
		cause, fix, _ := strings.Cut(err.Error(), "; ")
		return &Failure{Reason: NoProof, Check: check.Identity, Message: cause,
			Fix: cmp.Or(fix, "check `host` in the agent's configuration, or give the host a join token")}
	}
	s.silence.Reset(joinTimeout)
	if s.enrolled {
		s.silence.Reset(connectTimeout)
	}
	_ = s.wire.Send(&onboardingv1.LinkRequest{Message: &onboardingv1.LinkRequest_Proof{Proof: proof}})
	return nil
}

// run passes the plane's messages on until the link ends.
func (s *stream) run(ctx context.Context) error {
	ctx, end := context.WithCancel(ctx)
	intervals, spoken, inspections := make(chan time.Duration, 1), make(chan struct{}), newInspections(s.host.Inspect)
	go func() {
		defer close(spoken)
		s.speak(ctx, intervals, inspections.outputs)
	}()
	defer func() {
		end()
		if s.shared == nil {
			_ = s.conn.Close()
		}
		<-spoken
	}()
	for {
		message, err := s.wire.Recv()
		if err != nil {
			return err
		}
		s.silence.Stop()
		var event Event
		switch {
		case message.GetHeartbeat() != nil:
			before := s.skew
			s.skew = time.Since(message.GetHeartbeat().GetTime().AsTime())
			if (s.skew - before).Abs() < time.Second {
				s.skew, message = before, nil
			}
		case message.GetWelcome() != nil:
			s.enrolled, s.heartbeat = true, min(max(message.GetWelcome().GetHeartbeatInterval().AsDuration(), 100*time.Millisecond), 10*time.Minute)
			select {
			case intervals <- s.heartbeat:
			default:
			}
			event.Roots = s.learn(ctx, message.GetWelcome().GetPlaneRoots())
		case message.GetStanding() != nil:
			s.failures = 0
		case message.GetInspection() != nil:
			inspections.start(ctx, message.GetInspection())
			message = nil
		case message.GetInspectionReceipt() != nil:
			inspections.hear(message.GetInspectionReceipt())
			message = nil
		}
		if message != nil {
			event.Message, event.Skew = message, s.skew
			s.handle(event)
		}
		s.silence.Reset(3 * s.heartbeat)
	}
}

// progressDelay merges the steps of a start, each of which would cost the cluster a write.
const progressDelay = 500 * time.Millisecond

// mereProgress reports whether a change of state neither moves traffic nor removes the host.
func mereProgress(before, after *onboardingv1.HostState) bool {
	withdrawn := func(state *onboardingv1.HostState) bool {
		return state.GetHealth() != nil && !state.GetHealth().GetHealthy() && !state.GetLeaving()
	}
	return withdrawn(before) && withdrawn(after)
}

// speak sends the state at once and at each change, and heartbeats once it knows their interval.
// A new state goes ahead of the next piece of any inspection.
func (s *stream) speak(ctx context.Context, intervals <-chan time.Duration, outputs <-chan *onboardingv1.InspectionOutput) {
	beat := time.NewTicker(time.Hour)
	defer beat.Stop()
	var (
		sent *onboardingv1.HostState
		due  <-chan time.Time
	)
	send := func(state *onboardingv1.HostState) {
		sent, due = state, nil
		_ = s.wire.Send(&onboardingv1.LinkRequest{Message: &onboardingv1.LinkRequest_State{State: state}})
	}
	for {
		switch state := s.lastReport(); {
		case state == sent:
		case !mereProgress(sent, state):
			send(state)
		case due == nil:
			due = time.After(progressDelay)
		}
		select {
		case <-ctx.Done():
			return
		case <-due:
			send(s.lastReport())
		case interval := <-intervals:
			beat.Reset(interval)
		case <-s.reported:
		case output := <-outputs:
			_ = s.wire.Send(&onboardingv1.LinkRequest{Message: &onboardingv1.LinkRequest_InspectionOutput{InspectionOutput: output}})
		case <-beat.C:
			_ = s.wire.Send(&onboardingv1.LinkRequest{Message: &onboardingv1.LinkRequest_Heartbeat{Heartbeat: &onboardingv1.Heartbeat{Time: timestamppb.Now()}}})
		}
	}
}

// learn takes the roots that the plane names, but only once they are seen to
// verify it: a wrong bundle must not lock the fleet out. It returns what it took.
func (s *stream) learn(ctx context.Context, bundle []byte) []byte {
	offered, err := roots.Parse(bundle)
	secured, ok := s.conn.(*tls.Conn)
	if security := s.route.Endpoint.Security.TLS; err != nil || !ok || security == nil || security.InsecureSkipVerify {
		return nil
	}
	next := s.trust.Load().with(offered)
	if next.verify(secured.ConnectionState().PeerCertificates, s.route.Name(), time.Now()) != nil {
		// This connection may be older than the plane's certificate.
		fresh, err := s.route.open(ctx, next)
		if err != nil {
			return nil
		}
		_ = fresh.Close()
	}
	s.trust.Store(&next)
	return bundle
}
