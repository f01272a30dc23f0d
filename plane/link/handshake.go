package link

import (
	"crypto/ed25519"
	"crypto/rand"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/enroll"
	"mesh.internal/onboarding/plane/link/listener"
)

const (
	helloTimeout = 10 * time.Second
	// proofTimeout is the life of a nonce, in which a host must hear from its cloud or plugin.
	proofTimeout = 2 * time.Minute
	maxIDLength  = 64
)

// request is a message on any of the streams.
type request interface {
	GetHello() *onboardingv1.Hello
	GetProof() *onboardingv1.Proof
}

// peer is the other end of a stream. Once greet has succeeded it holds the key in its hello.
type peer struct {
	source   netip.Addr
	hello    *onboardingv1.Hello
	digest   onboardingv1.Digest
	evidence *onboardingv1.Evidence
}

func (p *peer) group() types.NamespacedName {
	return types.NamespacedName{Namespace: p.hello.GetGroup().GetNamespace(), Name: p.hello.GetGroup().GetName()}
}

// logKey keeps the workloads of one key apart, so that one's admission does not have another's refusal logged again.
func (p *peer) logKey() string {
	return enroll.Fingerprint(p.hello.GetPublicKey()) + fmt.Sprintf("%.20s", p.hello.GetWorkload())
}

func badRequest(format string, args ...any) *onboardingv1.Refusal {
	return onboardingv1.Refuse(onboardingv1.Refusal_REASON_BAD_REQUEST, "correct the agent's configuration", format, args...)
}

// greet has the peer sign a fresh challenge.
func greet[R request](s *Server, in inbox[R], send func(*onboardingv1.Challenge) error) (*peer, error) {
	from := new(peer)
	if p, ok := grpcpeer.FromContext(in.ctx); ok {
		address, _ := netip.ParseAddrPort(p.Addr.String())
		from.source = address.Addr().Unmap().WithZone("")
	}
	expelled := make(chan struct{})
	defer s.unauthenticated.Enter(func() { close(expelled) })()

	hello := in.next(helloTimeout, expelled).GetHello()
	if err := s.checkHello(hello); err != nil {
		return from, err
	}
	from.hello = hello
	nonce := make([]byte, 32)
	_, _ = rand.Read(nonce)
	if err := send(&onboardingv1.Challenge{Nonce: nonce, Time: timestamppb.Now(), TakesWorkloads: true}); err != nil {
		return from, err
	}
	proof := in.next(proofTimeout, expelled).GetProof()
	if proof == nil {
		return from, busy("the plane got no proof in time")
	}
	from.digest, from.evidence = onboardingv1.NewDigest(hello.GetPlaneName(), nonce, hello.GetPublicKey()), proof.GetEvidence()
	if !ed25519.Verify(hello.GetPublicKey(), from.digest[:], proof.GetSignature()) {
		return from, onboardingv1.Refuse(onboardingv1.Refusal_REASON_PROOF_FORGED, "", "the host's key did not sign this challenge")
	}
	return from, nil
}

func (s *Server) checkHello(hello *onboardingv1.Hello) error {
	switch {
	case hello == nil:
		return busy("the plane got no hello in time")
	case hello.GetProtocolVersion() < 1 || hello.GetProtocolVersion() > onboardingv1.ProtocolVersion:
		return onboardingv1.Refuse(onboardingv1.Refusal_REASON_PROTOCOL_VERSION, "upgrade the plane before its agents",
			"the agent speaks protocol %d, and the plane 1 to %d", hello.GetProtocolVersion(), onboardingv1.ProtocolVersion)
	case len(hello.GetPublicKey()) != ed25519.PublicKeySize || !plainID(hello.GetInstance()) || !plainID(hello.GetMachine()),
		hello.GetWorkload() != "" && onboardingv1.CheckWorkloadName(hello.GetWorkload()) != nil:
		return badRequest("the hello is malformed")
	case len(validation.IsDNS1123Label(hello.GetGroup().GetNamespace())) > 0 || len(validation.IsDNS1123Subdomain(hello.GetGroup().GetName())) > 0:
		return badRequest("the group's namespace and name are not valid Kubernetes names")
	case !slices.ContainsFunc(s.Names, func(name string) bool { return strings.EqualFold(name, hello.GetPlaneName()) }):
		// Otherwise another server could pass this plane's challenges to its own hosts.
		return onboardingv1.Refuse(onboardingv1.Refusal_REASON_WRONG_PLANE, "use the plane's advertised host, or add this name to its --alias",
			"the plane is not known as %.100q", hello.GetPlaneName())
	}
	return nil
}

func plainID(text string) bool {
	return len(text) <= maxIDLength && !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' })
}

// greetEnrolled is greet for the streams that only an enrolled host may open.
func greetEnrolled[R request](s *Server, in inbox[R], send func(*onboardingv1.Challenge) error) (*peer, *onboarding.Enrollment, error) {
	from, err := greet(s, in, send)
	if err != nil {
		return from, nil, err
	}
	enrollment, err := s.Enroller.AuthorizeKey(in.ctx, from.hello.GetPublicKey(), from.group())
	if err == nil {
		listener.LiftLimits(in.ctx)
	}
	return from, enrollment, err
}
