package host

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/link"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/agent/task"
	"mesh.internal/onboarding/agent/workload"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/identity"
)

const linkTask = "link"

// linkState is what the host has heard from the plane, and told it.
type linkState struct {
	client *link.Client
	// key is the one that the client signs with, and clients counts the keys so far.
	key     []byte
	clients int
	// redials counts the links that the host has given up.
	redials int

	connected bool
	replica   string
	failure   *link.Failure
	failures  int
	skew      time.Duration
	reports   lifecycle.Reports
	// barred says why the plane has put the host out, until it lets it back in.
	barred string
}

func (l *linkState) forWorkload() workload.Link {
	told := workload.Link{
		Tried: l.reports.Standing != nil || l.failures > 0, Connected: l.connected, Unreachable: l.failure != nil || l.client == nil, Barred: l.barred != "",
		Withdrawn: l.reports.Withdrawn(), Deregistered: l.reports.Deregistered(),
		Standing: l.reports.Standing, Permit: l.reports.Permit, TunnelID: l.clients,
	}
	if l.client != nil {
		told.Tunnel = l.client.Tunnel
	}
	return told
}

func (l *linkState) redial() {
	l.redials, l.connected = l.redials+1, false
	l.reports.LinkEnded()
}

func (m *member) keepLink() {
	l, settings := &m.link, m.setup.Settings
	// A key that is not stored yet could spend a token and then be lost.
	if m.setup.Blocked != nil || m.exit.left || !bytes.Equal(m.host.saved.identity.Key, m.host.identity.Key) {
		return
	}
	if !bytes.Equal(l.key, m.host.identity.Key) {
		l.key, l.reports = m.host.identity.Key, lifecycle.Reports{}
		l.clients++
		host := link.Host{Key: m.host.identity.Key, Group: settings.Onboarding.Group, Instance: m.host.options.Dir.Instance(), Machine: identity.Machine("")}
		if m.setup.Name != "" {
			host.Workload, host.Shared = m.setup.Name, &m.host.connection
		}
		if inspect := m.host.options.Inspect; settings.Agent.Inspection.Enabled && inspect != nil {
			host.Inspect = inspect(m.setup.Name)
		}
		l.client = link.NewClient(m.setup.Route(), m.setup.Trust(m.enrollment), host)
	}
	enrolled := m.enrollment != nil
	if m.host.machine.addresses == nil || !m.host.machine.inService || !enrolled && m.exitReason() != "" && l.reports.Last == nil {
		return
	}
	m.report()
	client, evidence := l.client, m.evidence()
	m.tasks.Keep(linkTask, fmt.Sprint(l.clients, l.redials), func(ctx context.Context, post task.Post) {
		client.Hold(ctx, enrolled, evidence, func(event link.Event) { post(func() { m.hear(event) }) })
	})
}

func (m *member) evidence() link.Evidence {
	if !m.byToken() {
		return m.host.machine.source.Evidence
	}
	token := m.setup.Settings.Token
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

func (m *member) hear(event link.Event) {
	l, message := &m.link, event.Message
	l.skew = event.Skew
	switch {
	case event.Failure != nil:
		m.lose(event.Failure)
	case message.GetWelcome() != nil:
		m.welcome(message.GetWelcome(), event.Roots)
	case message.GetBootConfig() != nil:
		m.workload.TakeOffer(message.GetBootConfig())
	case message.GetMeshToken() != nil:
		m.workload.TakeToken(message.GetMeshToken())
	case message.GetStanding() != nil:
		l.reports.Hear(message.GetStanding())
		l.failure = nil
	}
}

func (m *member) lose(failure *link.Failure) {
	l := &m.link
	l.connected, l.failure = false, failure
	l.failures++
	l.reports.LinkEnded()
	if failure.Bars() {
		l.barred = failure.Message
		m.workload.DropOffer()
	}
	if failure.Transient() || m.saveErr() != nil {
		return
	}
	// A new token or new roots need no reload.
	next := m.host.load()
	if own, found := next.Of(m.setup.Name); found && own.Blocked == nil && !own.sameCredentials(m.setup) {
		m.host.makeWayFor(next)
	}
}

func (m *member) welcome(welcome *onboardingv1.Welcome, planeRoots []byte) {
	l, settings := &m.link, m.setup.Settings
	l.connected, l.replica, l.barred, l.failure = true, welcome.GetReplica(), "", nil
	enrollment := *cmp.Or(m.enrollment, &state.Enrollment{Defaults: onboardingv1.CurrentDefaults, Updates: true})
	if m.byToken() {
		enrollment.Token = cmp.Or(settings.Token.GetId(), enrollment.Token)
	}
	if planeRoots != nil {
		enrollment.PlaneRoots = string(planeRoots)
	}
	enrollment.Host, enrollment.Endpoint, enrollment.Group = welcome.GetHostName(), settings.Onboarding.Endpoint.Address(), settings.Onboarding.Group
	m.enrollment = &enrollment
}
