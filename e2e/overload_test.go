package e2e

import (
	"context"
	"fmt"
	"net"
	"runtime"
	"sync"
	"testing"
	"time"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/link"
	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/cluster"
)

// A stalled API server keeps each new host in its place, until the plane has none left for them.
func TestOverloadShedsNewHostsAndLetsEnrolledOnesIn(t *testing.T) {
	// Some calls to it time out and free their places, so this is over twice as many as there are.
	const newHosts = 300
	m := newPrivateMesh(t, cluster.IstiodOptions{})
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{Flags: []string{"--lost-after=10m", "--remove-after=10m"}})
	enrolled := plane.Join("web")
	before := enrolled.AwaitServing()
	settings, err := config.Load(config.Sources{JoinTokenText: plane.Token("web", "--uses", fmt.Sprint(newHosts)), OnboardingText: "{}", AgentText: "{}"})
	m.Check(err)
	enrolled.Kill()
	m.APIServer.Pause()

	ctx, cancel := context.WithCancel(t.Context())
	var crowd sync.WaitGroup
	defer crowd.Wait()
	defer cancel()
	// waits has the time for which each host that was shed stayed away.
	waits := make(chan time.Duration, newHosts)
	for n := range newHosts {
		client := link.NewClient(link.Route{Endpoint: settings.Onboarding.Endpoint, Dialer: &net.Dialer{}}, link.NewTrust(settings, nil),
			link.Host{Key: state.NewIdentity().Key, Group: settings.Onboarding.Group, Instance: fmt.Sprint(n)})
		client.Report(&onboardingv1.HostState{
			Sequence: 1, Architecture: runtime.GOARCH, Addresses: []*onboardingv1.Address{{Ip: fmt.Sprintf("10.0.%d.1", n%256), Type: onboardingv1.Address_TYPE_VPC}},
		})
		var shed time.Time
		returned := sync.OnceFunc(func() { waits <- time.Since(shed) })
		crowd.Go(func() {
			client.Hold(ctx, false, func(context.Context, string, onboardingv1.Digest, int) (*onboardingv1.Evidence, error) {
				if !shed.IsZero() {
					returned()
				}
				token := &onboardingv1.TokenEvidence{Id: settings.Token.GetId(), Secret: settings.Token.GetSecret()}
				return &onboardingv1.Evidence{Kind: &onboardingv1.Evidence_Token{Token: token}}, nil
			}, func(event link.Event) {
				if event.Failure != nil && event.Failure.Message == "the plane has too many joins at once" {
					shed = time.Now()
				}
			})
		})
	}
	m.Eventually("a new host to be shed, and to return", func() error { return atLeast(float64(len(waits)), 1) })
	// With no time from the plane, a host returns within 200 ms.
	if wait := <-waits; wait < time.Second {
		t.Errorf("a host that was shed returned after %s", wait)
	}

	m.Check(enrolled.Start(t.Context()))
	enrolled.Await("to link past the new hosts", func(s lab.Status) bool { return s.Link.Connected })
	cancel()
	m.APIServer.Resume()
	enrolled.AwaitServing()
	expectUndisturbed(t, enrolled, before)
}
