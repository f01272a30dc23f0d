package main

import (
	"context"
	"fmt"
	"net"
	"runtime"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"mesh.internal/onboarding/agent/link"
	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/api/roots"
)

// host says what an agent would whose sidecar is ready the moment that it has a boot config.
type host struct {
	client *link.Client
	state  *onboardingv1.HostState
	// A host is connected once it is welcomed, and serving once its records say so too.
	connected, serving bool
}

func (c *crowd) join(n int) *host {
	settings, token := c.settings.Onboarding, c.settings.Token
	place := &place{of: c.returning}
	h := &host{
		client: link.NewClient(link.Route{Endpoint: settings.Endpoint, Dialer: &net.Dialer{Control: place.take}}, link.NewTrust(c.settings, nil),
			link.Host{Key: state.NewIdentity().Key, Group: settings.Group, Instance: fmt.Sprint(n)}),
		state: &onboardingv1.HostState{
			Sequence: 1, AgentVersion: "crowd", Architecture: runtime.GOARCH, ConnectedOver: onboardingv1.Address_TYPE_VPC,
			Addresses: []*onboardingv1.Address{{Ip: fmt.Sprintf("10.%d.%d.%d", n>>16, n>>8&0xff, n&0xff), Type: onboardingv1.Address_TYPE_VPC}},
			Health:    &onboardingv1.Health{Reason: "Starting"},
		},
	}
	evidence := func(context.Context, string, onboardingv1.Digest, int) (*onboardingv1.Evidence, error) {
		return &onboardingv1.Evidence{Kind: &onboardingv1.Evidence_Token{
			Token: &onboardingv1.TokenEvidence{Id: token.GetId(), Secret: token.GetSecret(), Hostname: fmt.Sprint("vm", n)},
		}}, nil
	}
	h.client.Report(h.state)
	go h.client.Hold(context.Background(), false, evidence, func(event link.Event) {
		was := *h
		h.hear(event)
		place.release(was.connected, h.connected)
		tally(&c.connected, was.connected, h.connected)
		tally(&c.serving, was.serving, h.serving)
	})
	return h
}

func tally(count *atomic.Int64, was, is bool) {
	switch {
	case is && !was:
		count.Add(1)
	case was && !is:
		count.Add(-1)
	}
}

func (h *host) hear(event link.Event) {
	next, message := proto.CloneOf(h.state), event.Message
	switch {
	case event.Failure != nil:
		h.connected, h.serving = false, false
	case message.GetStanding() != nil:
		h.serving = message.GetStanding().GetHealth().GetHealthy()
	case message.GetWelcome() != nil:
		h.connected, next.PlaneRoots = true, roots.Fingerprints(event.Roots)
	case message.GetMeshToken() != nil:
		message.GetMeshToken().Value = ""
		next.MeshTokens = []*onboardingv1.MeshToken{message.GetMeshToken()}
	case message.GetBootConfig().GetSidecar() != nil:
		sidecar := message.GetBootConfig().GetSidecar()
		next.Health, next.MeshRoots = &onboardingv1.Health{Healthy: true, Reason: "Serving"}, roots.Fingerprints(message.GetBootConfig().GetMeshRoots())
		next.Sidecar = &onboardingv1.SidecarState{
			Generation: sidecar.GetGeneration(), Version: sidecar.GetPackage().GetVersion(), Revision: sidecar.GetRevision(), ServiceAccount: sidecar.GetServiceAccount(),
		}
	}
	if !proto.Equal(next, h.state) {
		next.Sequence++
		h.state = next
		h.client.Report(next)
	}
}
