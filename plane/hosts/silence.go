package hosts

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kind"
)

// sweep is one look at the fleet, which judges each host that is silent or out of policy.
type sweep struct {
	*Liveness
	Fleet
	census   census
	kept     map[types.UID]*watched
	findings Findings
}

func (s *sweep) watch(m Member) *watched {
	uid := m.Registration.UID
	s.kept[uid] = s.hosts[uid]
	if s.kept[uid] == nil {
		s.kept[uid] = new(watched)
	}
	return s.kept[uid]
}

func (s *sweep) passed(wait time.Duration, starts ...time.Time) bool {
	return s.Now.Sub(latest(starts...)) >= wait
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// judge returns what is due for a silent host, and since when it has been silent.
func (s *sweep) judge(m Member) (Action, time.Time) {
	status, t := &m.Registration.Status, s.timing
	silentSince := m.Registration.CreationTimestamp.Time
	if status.LastSeen != nil {
		silentSince = status.LastSeen.Time
	}
	if isLost(status) {
		lostAt := status.Condition(registration.ConditionHealthy).LastTransitionTime.Time
		if s.passed(t.RemoveAfter, silentSince, s.Reachable) && s.passed(t.RemoveAfter-t.LostAfter, lostAt) {
			return Remove, silentSince
		}
		return Keep, silentSince
	}
	w, start := s.watch(m), s.Reachable
	if m.orphaned() {
		w.orphaned, start = cmp.Or(w.orphaned, s.Now), latest(start, s.lastReturn)
	}
	if status.ActiveAgentConnection != nil {
		silentSince = w.orphaned
		if m.HolderNeverSeen {
			silentSince = s.Reachable
		}
		// Hosts first get a while to move to another replica, which saves a write. It takes a second sweep to see any do so.
		if s.Now.After(w.orphaned) && s.passed(t.AskAfter(), start, silentSince) {
			return Disconnect, silentSince
		}
		return Keep, silentSince
	}
	start = latest(start, silentSince)
	// The brake of an earlier leader may have held the host until just now.
	if s.began.Sub(start) > t.LostAfter {
		start = s.began.Add(-t.AskAfter())
	}
	return s.judgeSilence(m, w, silentSince, start), silentSince
}

// judgeSilence is for a host whose time counts from start.
func (s *sweep) judgeSilence(m Member, w *watched, silentSince, start time.Time) Action {
	status, t := &m.Registration.Status, s.timing
	if !s.passed(t.AskAfter(), start) {
		return Keep
	}
	if healthOf(status).GetHealthy() && !status.BrakeReleased && !s.passed(s.MaxSilence(m), silentSince) {
		if w.firstWanted.IsZero() && status.Silence.SidecarAnswers {
			// An earlier leader heard it.
			w.answered = s.Now
		}
		s.ask(m, w)
		s.census.groups[m.Group].asking = true
		switch {
		case w.answered.After(silentSince) && (w.answering() || !s.passed(t.CheckAfter(), w.answered)):
			s.findings.Answering[m.Group]++
			if !status.Silence.SidecarAnswers {
				return Answering
			}
			return Keep
		case w.asked.Before(w.firstWanted) && !s.passed(t.AskTimeout(), w.firstWanted):
			return Keep
		}
		start = latest(start, w.answered)
	}
	checked := status.Silence.CheckedAt
	switch {
	case !s.passed(t.CheckAfter(), start):
		return Keep
	case checked == nil || checked.Time.Before(start):
		return Check
	}
	// Another host's answer shows that the plane has a route to the group, so this one's sidecar is down.
	dead := s.census.groups[m.Group].answers && w.asked.After(silentSince) && w.asked.After(w.answered)
	if !dead && !m.ended() && !status.BrakeReleased && !s.passed(t.BrakeLimit, silentSince) {
		if s.census.brakesSilence(m.Group, silentSince) {
			s.findings.Held[m.Group]++
			if m.Enrollment != nil && kind.TraitsOf(m.Enrollment.Spec.Identity).Ephemeral {
				s.findings.LookUp = append(s.findings.LookUp, m)
			}
			return Keep
		}
		// Hosts that are on their way back get their full time.
		if !s.passed(t.WithdrawAfter(), s.lastHeld[m.Group]) {
			return Keep
		}
	}
	switch {
	case s.passed(t.CheckLasts(), checked.Time):
		return Check
	case s.passed(t.WithdrawAfter(), start):
		return Withdraw
	}
	return Keep
}

// ended reports whether the host is a task that its cloud has stopped, so that its silence is no fault of the way to the plane.
func (m Member) ended() bool { return m.Enrollment != nil && m.Enrollment.Spec.Ended() }

func (s *sweep) ask(m Member, w *watched) {
	w.firstWanted = cmp.Or(w.firstWanted, s.Now)
	if s.passed(s.timing.AskAgain(), w.asked) {
		s.findings.Ask = append(s.findings.Ask, m)
	}
}

// askWitnesses asks a few connected hosts of each group that is mostly silent, to learn whether the plane has a route to it.
func (s *sweep) askWitnesses() {
	const witnesses = 2
	asked := map[types.NamespacedName]int{}
	for _, m := range s.Members {
		group := s.census.groups[m.Group]
		if group.asking && m.Connected && group.most(group.silent) && asked[m.Group] < witnesses &&
			healthOf(&m.Registration.Status).GetHealthy() && s.MaxSilence(m) > 0 {
			asked[m.Group]++
			s.ask(m, s.watch(m))
		}
	}
}

// dismisses reports whether the grace period of a host that policy no longer admits is over.
func (s *sweep) dismisses(m Member) bool {
	if !m.unadmitted() {
		return false
	}
	since, t := m.Enrollment.Spec.UnadmittedSince.Time, s.timing
	if m.Registration.Status.BrakeReleased || s.passed(t.BrakeLimit, since) {
		return s.passed(t.Grace, since, s.Reachable)
	}
	if s.census.brakesPolicy(m.Group) {
		s.findings.Held[m.Group]++
		return false
	}
	return s.passed(t.Grace, since, s.Reachable) && s.passed(min(t.Grace, t.LostAfter), s.lastHeld[m.Group], s.began)
}

func (m Member) unadmitted() bool {
	return m.Enrollment != nil && m.Enrollment.Spec.UnadmittedSince != nil && !m.Enrollment.Spec.Dismissed
}
