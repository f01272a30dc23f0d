// Package fakeagent makes hosts that say what they are told to. Each has the
// agent's own link code and a TLS connection of its own, and no sidecar.
package fakeagent

import (
	"context"
	"fmt"
	"net"
	"runtime"
	"sync"

	"google.golang.org/protobuf/proto"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/link"
	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/api/roots"
)

// Maker makes the hosts of one join token.
type Maker struct{ settings config.Config }

// NewMaker reads a join token.
func NewMaker(token string) (Maker, error) {
	settings, err := config.Load(config.Sources{JoinTokenText: token, OnboardingText: "{}", AgentText: "{}"})
	return Maker{settings}, err
}

// Via returns a maker whose hosts dial another port of the plane's address, such as one replica's.
func (m Maker) Via(port uint16) Maker {
	m.settings.Onboarding.Endpoint.Port = port
	return m
}

// Host is one fake agent. It starts out unhealthy, as an agent does.
type Host struct {
	*link.Client
	Address string
	// Proving, if set, is called at each attempt that reaches the plane.
	Proving func()

	evidence *onboardingv1.Evidence
	mu       sync.Mutex
	state    *onboardingv1.HostState
	// health is what the host reports while it has a sidecar.
	health *onboardingv1.Health
}

// Host returns the host with a number, from which its name and address follow.
func (m Maker) Host(n int, dialer *net.Dialer) *Host {
	onboarding, token := m.settings.Onboarding, m.settings.Token
	h := &Host{
		Client: link.NewClient(link.Route{Endpoint: onboarding.Endpoint, Dialer: dialer}, link.NewTrust(m.settings, nil),
			link.Host{Key: state.NewIdentity().Key, Group: onboarding.Group, Instance: fmt.Sprint(n)}),
		Address: fmt.Sprintf("10.%d.%d.%d", n>>16, n>>8&0xff, n&0xff),
		evidence: &onboardingv1.Evidence{Kind: &onboardingv1.Evidence_Token{
			Token: &onboardingv1.TokenEvidence{Id: token.GetId(), Secret: token.GetSecret(), Hostname: fmt.Sprint("vm", n)},
		}},
		state: new(onboardingv1.HostState), health: &onboardingv1.Health{Healthy: true, Reason: "Serving"},
	}
	h.Say(func(first *onboardingv1.HostState) {
		first.AgentVersion, first.Architecture, first.ConnectedOver = "fake", runtime.GOARCH, onboardingv1.Address_TYPE_VPC
		first.Addresses = []*onboardingv1.Address{{Ip: h.Address, Type: onboardingv1.Address_TYPE_VPC}}
		first.Health = &onboardingv1.Health{Reason: "Starting"}
	})
	return h
}

// Hold keeps a link up until ctx ends.
func (h *Host) Hold(ctx context.Context, handle func(link.Event)) {
	h.Client.Hold(ctx, false, func(context.Context, string, onboardingv1.Digest, int) (*onboardingv1.Evidence, error) {
		if h.Proving != nil {
			h.Proving()
		}
		return h.evidence, nil
	}, handle)
}

// Say reports a change of the host's state, if it is one.
func (h *Host) Say(change func(*onboardingv1.HostState)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	next := proto.CloneOf(h.state)
	change(next)
	if !proto.Equal(next, h.state) {
		next.Sequence++
		h.state = next
		h.Report(next)
	}
}

// SetHealth sets what the host reports once it has a sidecar.
func (h *Host) SetHealth(health *onboardingv1.Health) {
	h.Say(func(next *onboardingv1.HostState) {
		h.health = health
		if next.GetSidecar() != nil {
			next.Health = health
		}
	})
}

// Oblige answers as an agent would whose sidecar is ready the moment that it has a boot config, unless SetHealth says otherwise.
func (h *Host) Oblige(event link.Event) {
	h.Say(func(next *onboardingv1.HostState) {
		switch message := event.Message; {
		case message.GetWelcome() != nil:
			next.PlaneRoots = roots.Fingerprints(event.Roots)
		case message.GetMeshToken() != nil:
			message.GetMeshToken().Value = ""
			next.MeshTokens = []*onboardingv1.MeshToken{message.GetMeshToken()}
		case message.GetBootConfig().GetSidecar() != nil:
			sidecar := message.GetBootConfig().GetSidecar()
			next.Health, next.MeshRoots = h.health, roots.Fingerprints(message.GetBootConfig().GetMeshRoots())
			next.Sidecar = &onboardingv1.SidecarState{
				Generation: sidecar.GetGeneration(), Version: sidecar.GetPackage().GetVersion(), Revision: sidecar.GetRevision(), ServiceAccount: sidecar.GetServiceAccount(),
			}
		}
	})
}
