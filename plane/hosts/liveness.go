package hosts

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

// A host is connected while a live replica holds its link, and otherwise silent.
// A silent host is lost once it has been withdrawn for that.

// Fleet is what a sweep reads.
type Fleet struct {
	Now time.Time
	// Reachable is the time since which hosts could reach this replica, and it the API server. No timer counts from before it.
	Reachable time.Time
	Members   []Member
	// MaxSilence returns how long an answer of a host's sidecar may delay its withdrawal. It is 0 for one that cannot be asked.
	MaxSilence func(Member) time.Duration
}

// Member is a registered host. Its enrollment may be nil.
type Member struct {
	Registration *registration.WorkloadAutoRegistration
	Enrollment   *onboarding.Enrollment
	Group        types.NamespacedName
	// Connected is also true for a host that is back on this replica, though its registration does not say so yet.
	Connected bool
	// HolderNeverSeen says that the replica which the registration names has shown no life since this one became reachable.
	HolderNeverSeen bool
	// HolderLate says that the replica of a connected host is late with its Lease.
	HolderLate bool
}

func (m Member) key() types.NamespacedName {
	return types.NamespacedName{Namespace: m.Registration.Namespace, Name: m.Registration.Name}
}

// isLost is the one meaning of a dead host.
func isLost(status *registration.Status) bool {
	return status.ActiveAgentConnection == nil && status.Condition(registration.ConditionHealthy).Reason == onboardingv1.HealthHostLost
}

// Action is what is due for a silent host.
type Action int

// The values of Action.
const (
	Keep Action = iota
	// Disconnect takes a dead replica's link off the registration.
	Disconnect
	// Answering notes that the host's sidecar answers.
	Answering
	// Check marks the registration. A cache that shows the mark also shows every link that was recorded before it.
	Check
	Withdraw
	Remove
)

// Verdict is what a sweep wants done with a host.
type Verdict struct {
	// Action holds only while the registration has this resource version.
	Version     string
	Action      Action
	SilentSince time.Time
	// Dismiss ends the grace period of a host that policy no longer admits.
	Dismiss bool
}

// Findings is the outcome of a sweep.
type Findings struct {
	Verdicts map[types.NamespacedName]Verdict
	// Ask lists the hosts whose sidecars should be asked now, with the most urgent first.
	Ask []Member
	// LookUp lists the tasks that the brake holds. Their cloud can say whether they have ended.
	LookUp []Member
	// Held counts, by group, the hosts that the brake keeps, and Answering those that their sidecar's answer does.
	Held, Answering map[types.NamespacedName]int
}

// Liveness follows the fleet's silent hosts through one term of a leader. It does no I/O and reads no clock.
type Liveness struct {
	timing Timing
	began  time.Time
	// hosts has only those that are silent, or have been asked lately.
	hosts map[types.UID]*watched
	// lastHeld is when the brake last held a host of each group.
	lastHeld map[types.NamespacedName]time.Time
	// lastReturn is when a dead replica's host last came back. Thousands take
	// longer to return than a host may be silent, so none is given up while others still arrive.
	lastReturn time.Time
	swept      bool
}

type watched struct {
	// orphaned is when the host was found to have lost its link with a replica.
	orphaned time.Time
	// firstWanted is when its sidecar first had to be asked.
	firstWanted, asked, answered time.Time
}

// answering reports whether the sidecar answered when it was last asked.
func (w *watched) answering() bool { return !w.answered.IsZero() && !w.asked.After(w.answered) }

// urgency is lower for a host that depends on an answer, so that addresses which time out cannot crowd it out.
func (w *watched) urgency() int {
	switch {
	case w.answering():
		return 0
	case w.asked.IsZero():
		return 1
	}
	return 2
}

// NewLiveness returns the state of a term that begins now.
func NewLiveness(timing Timing, now time.Time) *Liveness {
	return &Liveness{timing: timing, began: now, hosts: map[types.UID]*watched{}, lastHeld: map[types.NamespacedName]time.Time{}}
}

// NoteAnswer takes the outcome of asking a host's sidecar.
func (l *Liveness) NoteAnswer(host types.UID, answered bool, at time.Time) {
	if w := l.hosts[host]; w != nil {
		w.asked = at
		if answered {
			w.answered = at
		}
	}
}

// Sweep finds what is due for each host.
func (l *Liveness) Sweep(fleet Fleet) Findings {
	if !l.swept {
		l.swept, l.lastReturn = true, lastReturnBefore(fleet)
	}
	s := &sweep{Liveness: l, Fleet: fleet, kept: map[types.UID]*watched{}}
	s.findings = Findings{Verdicts: map[types.NamespacedName]Verdict{}, Held: map[types.NamespacedName]int{}, Answering: map[types.NamespacedName]int{}}
	s.census = takeCensus(fleet.Members, func(m Member) bool {
		w := l.hosts[m.Registration.UID]
		if w != nil && m.Connected && !w.orphaned.IsZero() {
			if fleet.Now.Sub(w.orphaned) < l.timing.ReconnectLimit() {
				l.lastReturn = fleet.Now
			}
			w.orphaned = time.Time{}
		}
		return w != nil && fleet.Now.Sub(w.answered) < l.timing.LostAfter
	})
	for _, m := range fleet.Members {
		verdict := Verdict{Version: m.Registration.ResourceVersion, Dismiss: s.dismisses(m)}
		if !m.Connected {
			verdict.Action, verdict.SilentSince = s.judge(m)
		}
		if verdict.Action != Keep || verdict.Dismiss {
			s.findings.Verdicts[m.key()] = verdict
		}
	}
	s.askWitnesses()
	for group, at := range l.lastHeld {
		if fleet.Now.Sub(at) > l.timing.LostAfter {
			delete(l.lastHeld, group)
		}
	}
	for group := range s.findings.Held {
		l.lastHeld[group] = fleet.Now
	}
	l.hosts = s.kept
	slices.SortStableFunc(s.findings.Ask, func(a, b Member) int {
		first, second := s.kept[a.Registration.UID], s.kept[b.Registration.UID]
		return cmp.Or(first.urgency()-second.urgency(), first.asked.Compare(second.asked))
	})
	return s.findings
}

// lastReturnBefore tells a new leader, which has seen no host return, when the last one did. A few that stay away are no queue to wait for.
func lastReturnBefore(fleet Fleet) (last time.Time) {
	away := 0
	for _, m := range fleet.Members {
		switch status := &m.Registration.Status; {
		case !m.Connected && m.orphaned() && !isLost(status):
			away++
		case m.Connected && status.ActiveAgentConnection != nil && status.ActiveAgentConnection.Since != nil:
			last = latest(last, status.ActiveAgentConnection.Since.Time)
		}
	}
	if away < brakeMinimum {
		return time.Time{}
	}
	return last
}

// orphaned reports whether a silent host lost its link with a replica.
func (m Member) orphaned() bool {
	status := &m.Registration.Status
	return status.ActiveAgentConnection != nil || status.Condition(registration.ConditionAgentConnected).Reason == reasonReplicaLost
}
