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

func (h *Host) keepLink() {
	l, settings := &h.link, h.setup.Settings
	// A key that is not stored yet could spend a token and then be lost.
	if h.setup.Blocked != nil || h.exit.left || !bytes.Equal(h.saved.identity.Key, h.identity.Key) {
		return
	}
	if !bytes.Equal(l.key, h.identity.Key) {
		l.key, l.reports = h.identity.Key, lifecycle.Reports{}
		l.clients++
		host := link.Host{Key: h.identity.Key, Group: settings.Onboarding.Group, Instance: h.options.Dir.Instance(), Machine: identity.Machine("")}
		if settings.Agent.Inspection.Enabled {
			host.Inspect = h.options.Inspect
		}
		l.client = link.NewClient(h.setup.Route(), link.NewTrust(settings, h.identity.Enrollment), host)
	}
	enrolled := h.identity.Enrollment != nil
	if h.machine.addresses == nil || !h.machine.inService || !enrolled && h.exitReason() != "" && l.reports.Last == nil {
		return
	}
	h.report()
	client, evidence := l.client, h.evidence()
	h.tasks.Keep(linkTask, fmt.Sprint(l.clients, l.redials), func(ctx context.Context, post task.Post) {
		client.Hold(ctx, enrolled, evidence, func(event link.Event) { post(func() { h.hear(event) }) })
	})
}

func (h *Host) evidence() link.Evidence {
	if !h.byToken() {
		return h.machine.source.Evidence
	}
	token := h.setup.Settings.Token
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

func (h *Host) hear(event link.Event) {
	l, message := &h.link, event.Message
	l.skew = event.Skew
	switch {
	case event.Failure != nil:
		h.lose(event.Failure)
	case message.GetWelcome() != nil:
		h.welcome(message.GetWelcome(), event.Roots)
	case message.GetBootConfig() != nil:
		h.workload.TakeOffer(message.GetBootConfig())
	case message.GetMeshToken() != nil:
		h.workload.TakeToken(message.GetMeshToken())
	case message.GetStanding() != nil:
		l.reports.Hear(message.GetStanding())
		l.failure = nil
	}
}

func (h *Host) lose(failure *link.Failure) {
	l := &h.link
	l.connected, l.failure = false, failure
	l.failures++
	l.reports.LinkEnded()
	if failure.Bars() {
		l.barred = failure.Message
		h.workload.DropOffer()
	}
	if failure.Transient() || h.saved.err != nil {
		return
	}
	// A new token or new roots need no reload.
	if next := h.load(); next.Blocked == nil && !next.sameCredentials(h.setup) {
		h.makeWayFor(next)
	}
}

func (h *Host) welcome(welcome *onboardingv1.Welcome, planeRoots []byte) {
	l, settings := &h.link, h.setup.Settings
	l.connected, l.replica, l.barred, l.failure = true, welcome.GetReplica(), "", nil
	enrollment := *cmp.Or(h.identity.Enrollment, &state.Enrollment{Defaults: onboardingv1.CurrentDefaults})
	if h.byToken() {
		enrollment.Token = cmp.Or(settings.Token.GetId(), enrollment.Token)
	}
	if planeRoots != nil {
		enrollment.PlaneRoots = string(planeRoots)
	}
	enrollment.Host, enrollment.Endpoint, enrollment.Group = welcome.GetHostName(), settings.Onboarding.Endpoint.Address(), settings.Onboarding.Group
	h.identity.Enrollment = &enrollment
}
