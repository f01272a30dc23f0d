package simulation

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/hosts"
)

// The rules go by what is true in the world, and never by what the plane believes.

// watch is what the rules remember of a host.
type watch struct {
	// wrongFor is how long its entry has had traffic that would fail, with nothing to excuse that. wrongInAll includes what the brake and its sidecar's answer excuse.
	wrongFor, wrongInAll time.Duration
	// One of these is 0.
	silentFor, heardFor time.Duration
	// wasCordoned says that it has been cordoned at some time.
	wasCordoned bool
	demandedTLS bool
	// tookAway is a generation that its group dropped while the host had no registration. The plane cannot know that the host still has it.
	tookAway string
	// failedChange is the last change of its group that it has undone, or that has killed it, and reportedFor how long the cluster has shown that.
	failedChange string
	reportedFor  time.Duration
}

// requestWorks reports whether a request by way of the host's entry would succeed.
func (h *host) requestWorks() bool {
	return h.sidecarAnswers() && h.appAnswers() && h.stored.entry.Spec.GetServiceAccount() == h.active().Sidecar().GetServiceAccount()
}

func (h *host) silent() bool { return h.session == nil || h.cuts > 0 }

func isLost(record *registration.WorkloadAutoRegistration) bool {
	return record != nil && record.Status.Condition(registration.ConditionHealthy).Reason == onboardingv1.HealthHostLost
}

// silentAmong counts the hosts that are registered and not given up, and those of them that have been silent for some time.
func silentAmong(all []*host, span time.Duration) (silent, present int) {
	for _, h := range all {
		if record := h.stored.registration; record != nil && !isLost(record) {
			present++
			if h.silent() && h.watch.silentFor >= span {
				silent++
			}
		}
	}
	return silent, present
}

func (w *world) checkRules() {
	for _, h := range w.hosts {
		if h.silent() {
			h.watch.silentFor, h.watch.heardFor = h.watch.silentFor+tick, 0
		} else {
			h.watch.silentFor, h.watch.heardFor = 0, h.watch.heardFor+tick
		}
		h.watch.wasCordoned = h.watch.wasCordoned || h.stored.enrollment.Spec.Cordoned
		if running := h.active().Sidecar().GetGeneration(); h.stored.registration == nil && running != h.group.generation() {
			h.watch.tookAway = running
		} else if running != h.watch.tookAway {
			h.watch.tookAway = ""
		}
		h.checkServingIsTrue()
		h.noteFailure()
		// Rule 4: a port on which the mesh demanded mutual TLS is closed whenever the host boots or its agent stops.
		if h.watch.demandedTLS && !slices.Contains(h.disk.Ports.Closed, appPort) {
			w.fail("%s would open its port to plaintext", h.name)
		}
	}
}

// checkServingIsTrue is rule 1: a host gets traffic only if a request would succeed, and it is neither cordoned nor evicted.
func (h *host) checkServingIsTrue() {
	watch, orders := &h.watch, h.stored.enrollment.Spec
	if !getsTraffic(h.stored.entry) || h.requestWorks() && !orders.Cordoned && !orders.Evicted {
		watch.wrongFor, watch.wrongInAll = 0, 0
		return
	}
	watch.wrongFor, watch.wrongInAll = watch.wrongFor+tick, watch.wrongInAll+tick
	limit := 2 * tick
	if h.silent() {
		limit = lostAfter
		inGroup, _ := silentAmong(h.group.members, 0)
		inFleet, _ := silentAmong(h.hosts, 0)
		if inGroup >= 3 || inFleet >= 3 || h.routable && h.sidecarAnswers() {
			watch.wrongFor = 0
		}
	} else {
		watch.wrongFor = min(watch.wrongFor, watch.heardFor)
	}
	if !h.planeIsWell() {
		watch.wrongFor, watch.wrongInAll = 0, 0
	}
	if watch.wrongFor > limit || watch.wrongInAll > brakeLimit+2*lostAfter && watch.silentFor > brakeLimit+2*lostAfter {
		h.fail("%s has had traffic for %s, though it should have none", h.name, watch.wrongInAll)
	}
}

// checkWrite judges each write that takes a host's traffic away.
func (h *host) checkWrite(before records, write *hosts.Write) {
	if !getsTraffic(before.entry) || getsTraffic(h.stored.entry) {
		return
	}
	reason := "Removed"
	if h.stored.entry != nil {
		reason = h.stored.entry.Status.GetConditions()[0].GetReason()
	}
	h.note(h.name, "is withdrawn:", reason)
	switch {
	case write.Kind == hosts.DeleteEntry && h.session != nil && h.machine.Health.GetHealthy() && !h.stored.enrollment.Spec.Evicted && h.planeIsWell():
		h.fail("the entry of %s, which serves, was deleted", h.name)
	case reason == onboardingv1.HealthHostLost && !isLost(before.registration):
		h.checkLost()
	}
}

// checkLost is rule 2: a fault in the plane, or on the way to it, takes no serving host out.
func (h *host) checkLost() {
	silence := h.watch.silentFor
	reachable := h.since(h.leader.reachable)
	silent, present := silentAmong(h.hosts, timing().CheckAfter())
	switch {
	// While writes were refused, the host's return could not be recorded.
	case h.since(h.refusedUntil) < 4*time.Second:
	case min(silence+2*tick, reachable) < timing().WithdrawAfter():
		h.fail("%s was given up after %s of silence, with the plane reachable for %s", h.name, silence, reachable)
	case silence < maxSilence-tick && h.routable && h.sidecarAnswers() && h.since(h.run.Process.Started) > silence:
		h.fail("%s was given up after %s, though its sidecar answers", h.name, silence)
	case silence < brakeLimit-tick && silent == present && silent >= 3 && !h.routable:
		h.fail("%s was given up after %s, though the whole fleet is silent", h.name, silence)
	}
}

func (g *group) budget() int {
	limit, size := intstr.Parse(g.settings.budget), 0
	if g.rollout != nil {
		limit = *g.rollout.MaxUnavailable
	}
	for _, h := range g.members {
		if h.stored.registration != nil {
			size++
		}
	}
	budget, _ := intstr.GetScaledValueFromIntOrPercent(&limit, size, false)
	return max(budget, 1)
}

// checkTurns is one half of rule 3: a host that serves gets a turn only within the budget. It also holds that a halt lasts.
func (g *group) checkTurns(next onboarding.GroupStateSpec) {
	for _, h := range g.members {
		turn, had := next.TurnOf(h.name), g.state.Spec.TurnOf(h.name)
		if turn.Kind == "" || turn.Change == had.Change && (turn.Kind == had.Kind || turn.Change != "") {
			continue
		}
		g.note(h.name, "gets a turn for", string(turn.Kind), turn.Change)
		if turn.Kind == onboarding.TurnGeneration && g.failed != "" && g.failed == g.changeOf(turn.Change) {
			g.fail("%s gets a turn for a change that has failed", h.name)
		}
		others := 0
		for _, other := range g.members {
			out, its := !getsTraffic(other.stored.entry), next.TurnOf(other.name)
			counts := out || its.Kind != "" && !its.OverlapOnly
			// A host that stays in rotation waits only for the turns of others that are in it.
			if turn.OverlapOnly {
				counts = !out && its.Kind != ""
			}
			if other != h && other.stored.registration != nil && counts {
				others++
			}
		}
		// While writes are refused or a replica has just died, a registration may not say what its entry does.
		if getsTraffic(h.stored.entry) && others >= g.budget() && g.since(g.refusedUntil) > 4*time.Second && g.since(g.crashed) > 2*lostAfter {
			g.fail("%s gets a turn while %d other hosts are out, and the budget is %d: %+v", h.name, others, g.budget(), next.Turns)
		}
	}
}

// checkStep is the other half: a host that serves leaves for a change only in its turn, and its sidecar stops only once it is withdrawn.
func (h *host) checkStep(was lifecycle.Phase, before *state.Deployment) {
	m, turn := h.machine, h.group.state.Spec.TurnOf(h.name)
	chosen := h.facts.Exit == "" && m.Sidecars.Trial == nil
	switch {
	case was == m.Phase:
	case m.Phase == lifecycle.Withdrawing && chosen && getsTraffic(h.stored.entry) && !m.OutOfRotation() && (turn.Kind == "" || turn.OverlapOnly) && h.cuts == 0:
		h.fail("%s leaves for a change with no turn", h.name)
	case m.Phase == lifecycle.Draining && chosen && getsTraffic(h.stored.entry) && h.run.WasPassing && h.reports.Standing != nil:
		h.fail("%s stops its sidecar for a change while it gets traffic", h.name)
	}
	now := m.Sidecars.Active
	if before == nil && now != nil && h.group.state.Spec.Proven.Inputs != "" && h.planeIsWell() && h.label != badLabel &&
		(cannotStart(now) || now.Config.GetProbe().GetTcp().GetPort() == wrongPort || isBadVersion(now.Version)) {
		h.fail("%s starts on a change that is not proven", h.name)
	}
	if before != nil && now != nil && before.Config.GetProbe().GetTcp().GetPort() != wrongPort && now.Config.GetProbe().GetTcp().GetPort() == wrongPort && m.Sidecars.Trial == nil {
		h.fail("%s has taken a probe that fails", h.name)
	}
	if m.Sidecars.Rejected != "" && h.watch.failedChange == "" {
		h.watch.failedChange = h.group.changeOf(m.Sidecars.Rejected)
	}
}

// changeOf names the group's present change if a generation is that. A version that is not proven stays the same change through edits.
func (g *group) changeOf(generation string) string {
	if generation != g.generation() {
		return ""
	}
	if g.rollout != nil && g.rollout.Version != g.status.ProvenVersion {
		return g.plan(g.settings).Release()
	}
	return generation
}

// noteFailure counts a change as failed once the cluster has shown that for long enough for any leader to see it.
func (h *host) noteFailure() {
	watch, record, g := &h.watch, h.stored.registration, h.group
	if watch.failedChange == "" {
		return
	}
	if watch.failedChange != h.group.changeOf(g.generation()) {
		watch.failedChange, watch.reportedFor = "", 0
		return
	}
	shown := record != nil && (record.Status.Sidecar.Rejected == g.generation() || isLost(record) && !h.powered && record.Status.Sidecar.Running == g.generation())
	watch.reportedFor += tick
	if !shown || !h.planeIsWell() {
		watch.reportedFor = 0
	}
	if watch.reportedFor > 2*tick {
		g.failed = watch.failedChange
	}
}

// checkStatus holds that a bad change is tried by no more hosts than it must be, and never counts as proven.
func (g *group) checkStatus(status onboarding.GroupRollout) {
	if isBadVersion(status.ProvenVersion) || status.Phase == onboarding.RolloutComplete && isBadVersion(status.Version) && status.Hosts > 0 {
		g.fail("a bad version counts as good: %+v", status)
	}
	canary, trying, generation := 1, 0, g.generation()
	if g.rollout != nil {
		canary = int(g.rollout.Canary)
	}
	for _, h := range g.members {
		active := h.active()
		if active.Sidecar().GetGeneration() == generation && h.disk.Previous != nil && !h.watch.wasCordoned && h.watch.tookAway != generation &&
			(isBadVersion(active.Version) || strings.Contains(g.settings.label, badLabel)) {
			trying++
		}
	}
	if trying > canary {
		g.fail("%d hosts run a bad change, and the canary is %d", trying, canary)
	}
}

// checkAtRest holds, once every fault has ended, that each host which can serve does, and that a good change has reached them all.
func (w *world) checkAtRest() {
	for _, g := range w.groups {
		allServe := true
		for _, h := range g.members {
			orders, active := h.stored.enrollment.Spec, h.active()
			able := h.powered && !orders.Cordoned && !orders.Evicted && active != nil && !cannotStart(active) && !isBadVersion(active.Version) &&
				active.Config.GetProbe().GetTcp().GetPort() != wrongPort
			switch serves := getsTraffic(h.stored.entry); {
			case len(h.runningSlots()) > 1:
				w.fail("%s is left with sidecars in slots %v", h.name, h.runningSlots())
			case able && !serves:
				w.fail("%s could serve, and does not", h.name)
			case !h.powered && (h.stored.registration != nil || h.stored.entry != nil):
				w.fail("%s is gone, and still has records", h.name)
			default:
				allServe = allServe && (serves || h.stored.registration == nil)
			}
		}
		if !allServe || g.state.Spec.Stopped != "" {
			continue
		}
		for _, h := range g.members {
			if h.stored.registration != nil && (h.active().Sidecar().GetGeneration() != g.generation() || h.machine.OwnChange != "" || h.stored.enrollment.Spec.CordonQueued) {
				w.fail("a change has not reached %s: %+v", h.name, h.stored.registration.Status.Sidecar)
			}
		}
	}
	written := w.api.version
	for _, r := range w.replicas {
		r.queueAll()
	}
	w.run(2 * tick)
	if w.api.version != written {
		w.fail("an idle fleet causes writes")
	}
}
