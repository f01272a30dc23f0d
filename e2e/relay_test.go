package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab"
)

// relay stands before a plaintext plane and can alter what it says on a link.
// No process can be given a wall clock of its own, so this is how the two come to differ.
type relay struct {
	plane *lab.Plane
	// config is the OnboardingConfiguration of a host that goes through it.
	config string
	// skew is how far hosts' clocks are ahead of the plane's.
	skew      atomic.Int64
	breakBoot atomic.Bool
}

func startRelay(t *testing.T, m *lab.Mesh) *relay {
	r := &relay{plane: m.StartPlane(lab.PlaneOptions{Flags: []string{"--plaintext", "--lost-after=12s"}})}
	upstream, err := grpc.NewClient(r.plane.Endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	m.Check(err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	m.Check(err)
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, near grpc.ServerStream) error { return r.carry(near, upstream) }))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Stop(); upstream.Close() })
	r.config = fmt.Sprintf("onboardingEndpoint: {host: %q, transportSecurity: {none: {}}}", listener.Addr())
	return r
}

func (r *relay) carry(near grpc.ServerStream, upstream *grpc.ClientConn) error {
	method, _ := grpc.MethodFromServerStream(near)
	far, err := upstream.NewStream(near.Context(), &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, method)
	if err != nil {
		return err
	}
	go func() {
		// An empty message carries any other as unknown fields.
		for message := new(emptypb.Empty); near.RecvMsg(message) == nil && far.SendMsg(message) == nil; {
			message = new(emptypb.Empty)
		}
	}()
	for {
		var message proto.Message = new(emptypb.Empty)
		if strings.HasSuffix(method, "/Link") {
			message = new(onboardingv1.LinkResponse)
		}
		if err := far.RecvMsg(message); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if response, ok := message.(*onboardingv1.LinkResponse); ok {
			r.alter(response)
		}
		if err := near.SendMsg(message); err != nil {
			return err
		}
	}
}

func (r *relay) alter(response *onboardingv1.LinkResponse) {
	now := timestamppb.New(time.Now().Add(-time.Duration(r.skew.Load())))
	switch {
	case response.GetChallenge() != nil:
		response.GetChallenge().Time = now
	case response.GetHeartbeat() != nil:
		response.GetHeartbeat().Time = now
	case response.GetBootConfig().GetSidecar() != nil && r.breakBoot.Load():
		response.GetBootConfig().Sidecar.Address = "$(reboot)"
	}
}

func TestClockSkewIsToleratedWhenSmallAndNamedWhenLarge(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	r := startRelay(t, m)
	r.skew.Store(int64(3*time.Hour + 20*time.Second))
	token := r.plane.Token("web")
	host := m.StartHost(lab.HostOptions{Token: token, OnboardingConfig: r.config})
	awaitRefusal(t, host, "CLOCK_SKEW", "clock is 3h0m2")
	if used := tokenRecord(m, token).Status.Used; used != 0 {
		t.Errorf("the token was used %d times", used)
	}

	r.skew.Store(int64(-time.Minute))
	before := host.AwaitServing()
	if len(before.Warnings) > 0 {
		t.Errorf("a minute's skew gives the warnings %q", before.Warnings)
	}
	r.skew.Store(int64(-time.Hour))
	host.Await("to warn of its clock", warns("behind the plane's"))
	expectUndisturbed(t, host, before)
}

func TestInvalidBootConfigLeavesTheLastGoodOne(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	r := startRelay(t, m)
	host := m.StartHost(lab.HostOptions{Token: r.plane.Token("web"), OnboardingConfig: r.config})
	before := host.AwaitServing()

	m.AddGroup("web", lab.Proxyless, annotation("proxy.istio.io/config", "concurrency: many"))
	host.Await("to hear that the plane refuses the edit", warns("proxy.istio.io/config"))
	expectUndisturbed(t, host, before)

	r.breakBoot.Store(true)
	m.AddGroup("web", lab.Proxyless, annotation("proxy.istio.io/config", "concurrency: 3"))
	host.Await("to refuse what the plane sent", warns("is not an IP address"))
	expectUndisturbed(t, host, before)
}
