package janitor

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/registry"
)

const reasonReplicaLost = "PlaneReplicaLost"

// comeback follows the hosts of dead replicas. Thousands take longer to return
// than a host may be silent, so none is given up while others still arrive.
type comeback struct {
	stranded map[types.UID]bool
	// last is when one of them last returned.
	last time.Time
}

// stranded reports whether a host lost its link with a replica, and has been neither seen nor given up since.
func (h host) stranded() bool {
	status := &h.record.Status
	if h.linked || status.ActiveAgentConnection != nil {
		return h.orphaned
	}
	return status.Condition(registration.ConditionAgentConnected).Reason == reasonReplicaLost &&
		status.Condition(registration.ConditionHealthy).Reason != registry.ReasonLost
}

func (c *comeback) note(groups map[types.NamespacedName][]host, now time.Time) {
	stranded := map[types.UID]bool{}
	for _, hosts := range groups {
		for _, h := range hosts {
			if h.stranded() {
				stranded[h.record.UID] = true
			} else if c.stranded[h.record.UID] && (h.linked || h.record.Status.ActiveAgentConnection != nil) {
				c.last = now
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
