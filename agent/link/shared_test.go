package link

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab/programs"
)

// challenger answers each message with a challenge.
type challenger struct {
	onboardingv1.UnimplementedOnboardingServiceServer
	takesWorkloads bool
}

func (c challenger) Link(stream onboardingv1.OnboardingService_LinkServer) (err error) {
	for err == nil {
		if _, err = stream.Recv(); err == nil {
			err = stream.Send(&onboardingv1.LinkResponse{Message: &onboardingv1.LinkResponse_Challenge{Challenge: &onboardingv1.Challenge{TakesWorkloads: c.takesWorkloads}}})
		}
	}
	return err
}

// greeter returns what opens one more link of a host's workloads to a plane.
func greeter(t *testing.T, plane challenger) func(context.Context) (*stream, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	programs.Check(t, err)
	server := grpc.NewServer()
	onboardingv1.RegisterOnboardingServiceServer(server, plane)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	route := Route{Endpoint: config.Endpoint{Host: "127.0.0.1", Port: netip.MustParseAddrPort(listener.Addr().String()).Port()}, Dialer: &net.Dialer{}}
	host := Host{Key: state.NewIdentity().Key, Workload: "ledger", Shared: new(Shared)}
	return func(ctx context.Context) (*stream, error) {
		s := &stream{holder: &holder{Client: NewClient(route, Trust{}, host)}}
		_, err := s.greet(ctx)
		return s, err
	}
}

func TestWorkloadsShareAConnectionThatOutlastsTheFirst(t *testing.T) {
	greet := greeter(t, challenger{takesWorkloads: true})
	ctx, endFirst := context.WithCancel(t.Context())
	defer endFirst()
	first, err := greet(ctx)
	programs.Check(t, err)
	second, err := greet(t.Context())
	programs.Check(t, err)
	endFirst()
	third, err := greet(t.Context())
	programs.Check(t, err)
	if first.conn != second.conn || second.conn != third.conn {
		t.Errorf("the links come from %s, %s and %s", first.conn.LocalAddr(), second.conn.LocalAddr(), third.conn.LocalAddr())
	}
	programs.Check(t, second.wire.Send(new(onboardingv1.LinkRequest)))
	_, err = second.wire.Recv()
	programs.Check(t, err)
}

func TestWorkloadGivesAnOlderPlaneNoProof(t *testing.T) {
	_, err := greeter(t, challenger{})(t.Context())
	if failure, ok := errors.AsType[*Failure](err); !ok || !strings.Contains(failure.Message, "the plane is too old") {
		t.Errorf("got %v", err)
	}
}
