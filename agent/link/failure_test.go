package link

import (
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

// wordyPlane answers a hello with a challenge that is too large for a host.
type wordyPlane struct {
	onboardingv1.UnimplementedOnboardingServiceServer
}

func (wordyPlane) Link(stream onboardingv1.OnboardingService_LinkServer) error {
	if _, err := stream.Recv(); err != nil {
		return err
	}
	return stream.Send(&onboardingv1.LinkResponse{Message: &onboardingv1.LinkResponse_Challenge{Challenge: &onboardingv1.Challenge{Nonce: make([]byte, 2<<20)}}})
}

func TestAServerThatAnswersIsNotCalledDown(t *testing.T) {
	for name, c := range map[string]struct {
		isPlane      bool
		sent         int
		reason       Reason
		message, fix string
	}{
		"the host says too much":  {true, 200 << 10, TooLarge, "this host sent a message of 201 KiB, and the plane takes at most 128 KiB", "workload.labels"},
		"the plane says too much": {true, 0, TooLarge, "the plane sent a message of 2049 KiB, and this host takes at most 1024 KiB", "WorkloadGroup"},
		"another service answers": {false, 0, Unreachable, "unknown service", "something else answers"},
	} {
		t.Run(name, func(t *testing.T) {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			programs.Check(t, err)
			server := grpc.NewServer(grpc.MaxRecvMsgSize(128 << 10))
			if c.isPlane {
				onboardingv1.RegisterOnboardingServiceServer(server, wordyPlane{})
			}
			go func() { _ = server.Serve(listener) }()
			defer server.Stop()
			endpoint := config.Endpoint{Host: "127.0.0.1", Port: netip.MustParseAddrPort(listener.Addr().String()).Port()}
			client := NewClient(Route{Endpoint: endpoint, Dialer: &net.Dialer{}}, Trust{}, Host{Key: state.NewIdentity().Key, Machine: strings.Repeat("m", c.sent)})

			_, got := client.Knock(t.Context())
			if got == nil || got.Reason != c.reason || !strings.Contains(got.Message, c.message) || !strings.Contains(got.Fix, c.fix) {
				t.Errorf("got %#v", got)
			}
		})
	}
}
