package e2e

import (
	"context"
	"fmt"
	"net"
	"runtime"
	"slices"
	"sync"
	"testing"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/link"
	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab"
)

// puppet is a host that says what a test tells it to, through the agent's link code.
type puppet struct {
	client   *link.Client
	token    *onboardingv1.JoinToken
	address  string
	sequence uint64
}

func newPuppet(m *lab.Mesh, token string, n int) *puppet {
	settings, err := config.Load(config.Sources{JoinTokenText: token, OnboardingText: "{}", AgentText: "{}"})
	m.Check(err)
	p := &puppet{token: settings.Token, address: fmt.Sprintf("10.0.%d.%d", n/250, n%250+1)}
	p.client = link.NewClient(link.Route{Endpoint: settings.Onboarding.Endpoint, Dialer: &net.Dialer{}}, link.NewTrust(settings, nil),
		link.Host{Key: state.NewIdentity().Key, Group: settings.Onboarding.Group, Instance: fmt.Sprint(n)})
	p.report(false)
	return p
}

func (p *puppet) report(leaving bool) {
	p.sequence++
	p.client.Report(&onboardingv1.HostState{
		Sequence: p.sequence, Architecture: runtime.GOARCH, Leaving: leaving, Addresses: []*onboardingv1.Address{{Ip: p.address, Type: onboardingv1.Address_TYPE_VPC}},
	})
}

// hold keeps a link up until ctx ends. It calls proving at each attempt.
func (p *puppet) hold(ctx context.Context, proving func(), handle func(link.Event)) {
	p.client.Hold(ctx, false, func(context.Context, string, onboardingv1.Digest, int) (*onboardingv1.Evidence, error) {
		proving()
		return &onboardingv1.Evidence{Kind: &onboardingv1.Evidence_Token{Token: &onboardingv1.TokenEvidence{Id: p.token.GetId(), Secret: p.token.GetSecret()}}}, nil
	}, handle)
}

// A host that says it is leaving has no registration, but keeps its link.
func TestLeavingIsNoWayAroundPolicyOrEviction(t *testing.T) {
	m := newMesh(t)
	plane := m.StartPlane(lab.PlaneOptions{Flags: []string{"--cluster-name=here"}})
	allowTokens := func(enable bool) {
		m.Apply(fmt.Sprintf(`{apiVersion: networking.gloo.solo.io/v2alpha1, kind: ExternalWorkload, metadata: {name: web},
  spec: {connectedClusters: {here: %s}, identitySelector: {joinToken: {enable: %t}, aws: [{region: us-east-1}]}}}`, m.Namespace, enable))
	}
	allowTokens(true)
	var token string
	m.Eventually("the group", func() (err error) {
		token, err = plane.Try("token", "create", m.Namespace+"/web", "--uses=3")
		return err
	})
	var links sync.WaitGroup
	t.Cleanup(links.Wait)
	join := func(n int) (p *puppet, name string, await func(string)) {
		var mu sync.Mutex
		var heard []string
		p = newPuppet(m, token, n)
		links.Go(func() {
			p.hold(t.Context(), func() {}, func(event link.Event) {
				mu.Lock()
				defer mu.Unlock()
				if standing := event.Message.GetStanding(); event.Failure != nil {
					heard = append(heard, string(event.Failure.Reason))
				} else if standing != nil {
					heard = append(heard, fmt.Sprint("registered: ", standing.GetRegistered()), fmt.Sprint("warned: ", len(standing.GetWarnings()) > 0))
				}
			})
		})
		await = func(want string) {
			m.Eventually(fmt.Sprint("host ", n, " to hear ", want), func() error {
				mu.Lock()
				defer mu.Unlock()
				if !slices.Contains(heard, want) {
					return fmt.Errorf("it has heard %q", heard)
				}
				heard = nil
				return nil
			})
		}
		await("registered: true")
		for _, record := range m.Registrations() {
			if record.Status.Address == p.address {
				name = record.Name
			}
		}
		return p, name, await
	}

	evicted, name, await := join(0)
	evicted.report(true)
	await("registered: false")
	plane.Run("evict", name)
	await("EVICTED")

	unadmitted, _, await := join(1)
	allowTokens(false)
	await("warned: true")
	unadmitted.report(true)
	await("registered: false")
	unadmitted.report(false)
	await("NOT_ADMITTED")
	if records := m.Registrations(); len(records) > 0 {
		t.Errorf("%s has registered again", records[0].Name)
	}
}
