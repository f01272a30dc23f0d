package agent

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/link"
	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/api/roots"
	"mesh.internal/onboarding/identity"
	"mesh.internal/onboarding/sidecar/bootfiles"
	"mesh.internal/onboarding/sidecar/capture"
)

const (
	linkTask = "link"
	// maxTokens covers the accounts of the sidecar in use, the one before and the one on offer.
	maxTokens = 4
)

// planeState is what the session has heard from the plane, and told it.
type planeState struct {
	client *link.Client
	// key is the one that the client signs with.
	key []byte

	connected bool
	replica   string
	failure   *link.Failure
	failures  int
	skew      time.Duration
	standing  *onboardingv1.Standing
	// barred says why the plane has put the host out, until it lets it back in.
	barred string
	// offerErr says why the last boot config was not taken.
	offerErr error
	// freshTokens are the accounts whose tokens came in this session, and so are good whatever the clock says.
	freshTokens map[string]bool
	// farewellLost says that the host discarded its key without the plane's knowing.
	farewellLost bool

	reported *onboardingv1.HostState
	// lastHopeful is the sequence of the last state that did not say the host was unhealthy.
	lastHopeful uint64
}

func (p *planeState) tell(f *lifecycle.Facts) {
	f.Connected, f.Barred, f.Permit = p.connected, p.barred != "", p.standing.GetPermit()
	f.Unreachable = p.failure != nil || p.client == nil
	f.Withdrawn = p.standing.GetSequence() > p.lastHopeful && !p.standing.GetHealth().GetHealthy()
	f.Deregistered = p.reported.GetLeaving() && p.standing.GetSequence() == p.reported.GetSequence() && !p.standing.GetRegistered()
}

// Route is the way from this host to its plane.
func (s Setup) Route() link.Route {
	return link.Route{Endpoint: s.Settings.Onboarding.Endpoint, Dialer: capture.Dialer()}
}

func (s *session) tendLink() {
	p := &s.plane
	// A key that is not stored yet could spend a token and then be lost.
	if s.Blocked != nil || s.left || !bytes.Equal(s.savedIdentity.Key, s.Identity.Key) {
		return
	}
	if !bytes.Equal(p.key, s.Identity.Key) {
		p.key, p.reported, p.standing, p.lastHopeful = s.Identity.Key, nil, nil, 0
		p.client = link.NewClient(s.Route(), link.NewTrust(s.Settings, s.Identity.Enrolment), link.Host{
			Key: s.Identity.Key, Group: s.Settings.Onboarding.Group, Instance: s.Dir.Instance(), Machine: identity.Machine(""),
		})
	}
	enrolled := s.Identity.Enrolment != nil
	if s.host.addresses == nil || !s.host.inService || !enrolled && s.exit() != "" && p.reported == nil {
		return
	}
	s.report()
	client, evidence := p.client, s.evidence()
	s.tasks.keep(linkTask, fmt.Sprintf("%p", client), func(ctx context.Context, post post) {
		client.Hold(ctx, enrolled, evidence, func(event link.Event) { post(func() { s.hear(event) }) })
	})
}

func (s *session) evidence() link.Evidence {
	if !s.byToken() {
		return s.host.source.Evidence
	}
	token := s.Settings.Token
	return func(context.Context, string, onboardingv1.Digest, int) (*onboardingv1.Evidence, error) {
		if token == nil {
			return nil, nil
		}
		hostname, _ := os.Hostname()
		return &onboardingv1.Evidence{Kind: &onboardingv1.Evidence_Token{
			Token: &onboardingv1.TokenEvidence{Id: token.GetId(), Secret: token.GetSecret(), Hostname: hostname},
		}}, nil
	}
}

func (s *session) hear(event link.Event) {
	p, message := &s.plane, event.Message
	p.skew = event.Skew
	switch {
	case event.Failure != nil:
		s.lose(event.Failure)
	case message.GetWelcome() != nil:
		s.welcome(message.GetWelcome(), event.Roots)
	case message.GetBootConfig() != nil:
		p.offerErr = s.takeOffer(message.GetBootConfig())
	case message.GetMeshToken() != nil:
		s.takeToken(message.GetMeshToken())
	case message.GetStanding() != nil:
		p.standing, p.failure = message.GetStanding(), nil
	}
}

func (s *session) lose(failure *link.Failure) {
	p := &s.plane
	p.connected, p.failure = false, failure
	p.failures++
	if failure.Bars() {
		p.barred, p.freshTokens, s.facts.Offer = failure.Message, nil, nil
	}
	if failure.Passing() || s.saveErr != nil {
		return
	}
	// A new token or new roots need no reload.
	if next := Load(s.Options); next.Blocked == nil && !next.sameCredentials(s.Setup) {
		s.succeed(next)
	}
}

func (s *session) welcome(welcome *onboardingv1.Welcome, planeRoots []byte) {
	p := &s.plane
	p.connected, p.replica, p.barred, p.failure = true, welcome.GetReplica(), "", nil
	enrolment := *cmp.Or(s.Identity.Enrolment, &state.Enrolment{})
	if s.byToken() {
		enrolment.Token = cmp.Or(s.Settings.Token.GetId(), enrolment.Token)
	}
	if planeRoots != nil {
		enrolment.PlaneRoots = string(planeRoots)
	}
	enrolment.Host, enrolment.Endpoint, enrolment.Group = welcome.GetHostName(), s.Settings.Onboarding.Endpoint.Address(), s.Settings.Onboarding.Group
	s.Identity.Enrolment = &enrolment
}

// takeOffer keeps the last good boot config if this one is not.
func (s *session) takeOffer(config *onboardingv1.BootConfig) error {
	if _, err := roots.Parse(config.GetMeshRoots()); err != nil {
		return fmt.Errorf("its mesh roots cannot be read: %w", err)
	}
	if s.facts.Roots = config.GetMeshRoots(); config.GetSidecar() == nil {
		return nil
	}
	// Going by way of the stored form drops a newer plane's fields, which would look like a change after each restart.
	offer := new(onboardingv1.BootConfig)
	text, err := protojson.Marshal(config)
	if err == nil {
		err = protojson.Unmarshal(text, offer)
	}
	if err == nil {
		err = bootfiles.Check(offer)
	}
	if err == nil {
		_, err = s.captureRules(offer)
	}
	if err == nil {
		s.facts.Offer = offer
	}
	return err
}

func (s *session) takeToken(token *onboardingv1.MeshToken) {
	account, tokens := token.GetServiceAccount(), map[string]state.Token{}
	maps.Copy(tokens, s.boot.Tokens)
	tokens[account] = state.Token{Value: token.GetValue(), ExpiresAt: token.GetExpiresAt().AsTime(), AccountUID: token.GetAccountUid()}
	maps.DeleteFunc(tokens, func(name string, held state.Token) bool {
		inUse := name == account || name == s.boot.Active.Sidecar().GetServiceAccount() || name == s.boot.Previous.Sidecar().GetServiceAccount()
		return !inUse && (len(tokens) > maxTokens || held.ExpiresAt.Before(time.Now()))
	})
	if s.plane.freshTokens == nil {
		s.plane.freshTokens = map[string]bool{}
	}
	s.boot.Tokens, s.plane.freshTokens[account] = tokens, true
}
