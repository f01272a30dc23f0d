package host

import (
	"context"
	"errors"
	"fmt"

	"github.com/coreos/go-systemd/v22/dbus"
	"google.golang.org/protobuf/proto"

	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/task"
	"mesh.internal/onboarding/agent/update"
	"mesh.internal/onboarding/api/agentpackage"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/systemd"
)

const updateTask = "update"

// updateState is how far the host has got with an update of the agent.
type updateState struct {
	follower update.Follower
	report   *onboardingv1.AgentUpdate
	// conflict says why the host follows none of its workloads' rollouts.
	conflict string
}

// UpdateMode says whether a packaged agent takes updates. A host that joined before there were any has them off, until its owner decides.
func (s Setup) UpdateMode() onboardingv1.AgentUpdate_Mode {
	if enabled := s.Settings.Agent.Updates.Enabled; s.Blocked != nil || enabled != nil && !*enabled {
		return onboardingv1.AgentUpdate_MODE_OFF
	} else if enabled != nil {
		return onboardingv1.AgentUpdate_MODE_ON
	}
	for _, each := range append([]Setup{s}, s.Workloads...) {
		if enrollment := each.Identity.Enrollment; enrollment != nil && !enrollment.Updates {
			return onboardingv1.AgentUpdate_MODE_NOT_OPTED_IN
		}
	}
	return onboardingv1.AgentUpdate_MODE_ON
}

// AllowsUpdates is UpdateMode for the updater. It returns the owner's minimum version, if there is one.
func (s Setup) AllowsUpdates() (minimumVersion string, err error) {
	if s.Blocked != nil {
		return "", errors.New(s.Blocked.Message)
	}
	if s.UpdateMode() != onboardingv1.AgentUpdate_MODE_ON {
		return "", errors.New("updates are off on this host; its owner can set updates.enabled in the agent's configuration")
	}
	return s.Settings.Agent.Updates.MinimumVersion, nil
}

func newUpdateState(options Options, setup Setup) updateState {
	follower := update.Follower{
		Store: update.Store{System: "/", Dir: options.Dir.AgentPackages()}, Running: options.Package,
		Mode: setup.UpdateMode(), MinimumVersion: setup.Settings.Agent.Updates.MinimumVersion, StartUpdater: startUpdater,
	}
	if options.Package == (agentpackage.Name{}) {
		follower.Mode = onboardingv1.AgentUpdate_MODE_NOT_PACKAGED
	}
	report, _ := follower.Report()
	return updateState{follower: follower, report: report}
}

func startUpdater(ctx context.Context) error {
	return systemd.Call(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		_, err := conn.StartUnitContext(ctx, systemd.UpdaterUnit, "replace", nil)
		return err
	})
}

// keepUpdate follows the agent that the plane offers.
func (h *Host) keepUpdate() {
	u := &h.update
	follower, offer, clients := u.follower, (*onboardingv1.AgentOffer)(nil), 0
	if follower.Mode == onboardingv1.AgentUpdate_MODE_NOT_PACKAGED {
		return
	}
	if follower.Mode == onboardingv1.AgentUpdate_MODE_ON && h.exitReason() == "" {
		var offers []*onboardingv1.AgentOffer
		for _, m := range h.members {
			offers = append(offers, m.agentOffer())
		}
		var chosen int
		chosen, u.conflict = chooseOffer(offers, u.report.GetRejected())
		if chosen >= 0 {
			link := &h.members[chosen].link
			offer, follower.Download, clients = offers[chosen], link.client.Download, link.clients
		}
	}
	key, _ := proto.MarshalOptions{Deterministic: true}.Marshal(offer)
	h.tasks.Keep(updateTask, fmt.Sprint(clients, string(key)), func(ctx context.Context, post task.Post) {
		follower.Follow(ctx, offer, func(report *onboardingv1.AgentUpdate) { post(func() { u.report = report }) })
	})
}

// agentOffer returns the plane's last offer to a member, or nil. A host that is joining downloads its sidecar first.
func (m *member) agentOffer() *onboardingv1.AgentOffer {
	reports := &m.link.reports
	offer := reports.Standing.GetAgent()
	if offer.GetChange() == "" && reports.Last.GetSidecar().GetGeneration() == "" {
		return nil
	}
	if offer.GetPermit() != nil && reports.AgentPermit == nil {
		offer = proto.CloneOf(offer)
		offer.Permit = nil
	}
	return offer
}

// chooseOffer returns the place of the offer to follow, or -1. Several workloads share one agent, so their rollouts must agree on the version.
// A turn in any of them will do: to wait for a turn in each could deadlock two groups.
func chooseOffer(offers []*onboardingv1.AgentOffer, rejected string) (chosen int, conflict string) {
	rank := func(offer *onboardingv1.AgentOffer) int {
		switch {
		case offer.GetChange() != "" && offer.GetChange() == rejected:
			return 2
		case offer.GetPermit() != nil:
			return 4
		case offer.GetChange() != "":
			return 3
		case offer != nil:
			return 1
		}
		return 0
	}
	var best *onboardingv1.AgentOffer
	chosen = -1
	for i, offer := range offers {
		if offer.GetChange() != "" && best.GetChange() != "" && offer.GetVersion() != best.GetVersion() {
			return -1, fmt.Sprintf("the host's workloads share one agent, and their groups' rollouts name both %.64s and %.64s; give them one version",
				best.GetVersion(), offer.GetVersion())
		}
		if rank(offer) > rank(best) {
			chosen, best = i, offer
		}
	}
	return chosen, ""
}

// updateReport returns what the plane must know of the update, in the terms of the member's own rollout.
func (m *member) updateReport() *onboardingv1.AgentUpdate {
	u := &m.host.update
	report := proto.CloneOf(u.report)
	if u.conflict != "" {
		report.Staged, report.Problem = "", u.conflict
	}
	// Two rollouts of one version may differ in their attempt.
	if own := m.link.reports.Standing.GetAgent().GetChange(); onboardingv1.SameAgentVersion(own, report.GetStaged()) {
		report.Staged = own
	}
	return report
}

func (h *Host) updateStatus() control.Update {
	report := h.update.report
	status := control.Update{Package: report.GetPackage(), Enabled: report.GetMode() == onboardingv1.AgentUpdate_MODE_ON, OnTrial: report.GetOnTrial()}
	switch {
	case h.update.conflict != "":
		status.Note = h.update.conflict
	case report.GetProblem() != "":
		status.Note = "refused: " + report.GetProblem()
	case report.GetWaiting() != "":
		status.Note = "waiting: " + report.GetWaiting()
	case report.GetOnTrial():
		status.Note = "under way"
	case report.GetStaged() != "":
		status.Note = "waiting for the host's turn"
	case report.GetRejection() != "":
		status.Note = "the last one was undone: " + report.GetRejection()
	}
	return status
}
