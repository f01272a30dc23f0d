package janitor

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/enrol"
	"mesh.internal/onboarding/plane/registry"
)

const (
	reasonReplicaLost = "PlaneReplicaLost"
	// comebackLimit, in units of LostAfter, is how late a return still earns the others time.
	comebackLimit = 10
)

// comeback follows the hosts of dead replicas. Thousands take longer to return
// than a host may be silent, so none is given up while others still arrive.
type comeback struct {
	stranded map[types.UID]stranding
	// last is when one of them last returned.
	last time.Time
}

type stranding struct {
	noticed time.Time
	away    bool
}

// stranded reports whether a host's record has it lose its link with a replica, and neither return nor be given up since.
func (h host) stranded() bool {
	status := &h.record.Status
	if status.ActiveAgentConnection != nil {
		return h.orphaned
	}
	return status.Condition(registration.ConditionAgentConnected).Reason == reasonReplicaLost &&
		status.Condition(registration.ConditionHealthy).Reason != registry.ReasonLost
}

func (c *comeback) note(groups map[types.NamespacedName][]host, timers Timers, now time.Time) {
	stranded := map[types.UID]stranding{}
	for _, hosts := range groups {
		for _, h := range hosts {
			was, back := c.stranded[h.record.UID], h.linked || h.record.Status.ActiveAgentConnection != nil && !h.orphaned
			if was.away && back && now.Sub(was.noticed) < comebackLimit*timers.LostAfter {
				c.last = now
			}
			if h.stranded() {
				stranded[h.record.UID] = stranding{noticed: cmp.Or(was.noticed, now), away: !back}
			}
		}
	}
	c.stranded = stranded
}

// since returns when a stranded host's time starts to count, given when it otherwise would.
func (c *comeback) since(start time.Time) time.Time {
	if c.last.After(start) {
		return c.last
	}
	return start
}

// overdue reports whether a dead replica's link should be struck from a record. Hosts first get a
// while to move to another replica, which saves a write. It takes a second sweep to see any do so.
func (c *comeback) overdue(h host, timers Timers, awake, now time.Time) bool {
	if !h.orphaned || h.linked {
		return false
	}
	// Nobody carries out an operator's order while the record names a link.
	ordered := h.enrollment != nil && (h.enrollment.Spec.Cordoned || enrol.Barred(h.enrollment) != nil)
	return ordered || now.After(c.stranded[h.record.UID].noticed) && now.Sub(c.since(awake)) > timers.LostAfter/2
}
