package hosts

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// brakeMinimum is the fewest hosts whose loss can apply the brake.
const brakeMinimum = 3

// census counts the hosts of each group, and of the whole fleet.
type census struct {
	groups map[types.NamespacedName]*tally
	fleet  *tally
}

// tally leaves out the hosts that are lost, or that an operator has released.
type tally struct {
	present, silent, unadmitted int
	// joined holds when each connected host registered.
	joined []time.Time
	sorted bool
	// asking says that the sidecars of silent hosts are being asked, and answers that some sidecar has answered lately.
	asking, answers bool
}

func takeCensus(members []Member, answered func(Member) bool) census {
	c := census{groups: map[types.NamespacedName]*tally{}, fleet: new(tally)}
	for _, m := range members {
		group := c.groups[m.Group]
		if group == nil {
			group = new(tally)
			c.groups[m.Group] = group
		}
		group.answers = answered(m) || group.answers
		if status := &m.Registration.Status; !status.BrakeReleased && (m.Connected || !isLost(status)) {
			group.add(m)
			c.fleet.add(m)
		}
	}
	return c
}

func (t *tally) add(m Member) {
	// A replica that dies while its links fall silent records only some of them.
	t.present++
	if m.Connected && !m.HolderLate {
		t.joined = append(t.joined, m.Registration.CreationTimestamp.Time)
	} else {
		t.silent++
	}
	if m.unadmitted() {
		t.unadmitted++
	}
}

func (t *tally) most(count int) bool { return 2*count > t.present }

func (t *tally) tooMany(count int) bool { return count >= brakeMinimum && t.most(count) }

// joinedSince counts the connected hosts that registered after a time. A link that
// is older proves nothing, since a broken load balancer often keeps those that it has.
func (t *tally) joinedSince(since time.Time) int {
	if !t.sorted {
		slices.SortFunc(t.joined, time.Time.Compare)
		t.sorted = true
	}
	// Kubernetes keeps whole seconds.
	earlier, _ := slices.BinarySearchFunc(t.joined, since.Truncate(time.Second), time.Time.Compare)
	return len(t.joined) - earlier
}

// brakesSilence reports whether so many hosts are silent that the likelier fault is the way to the plane, and no new hosts show that it works.
func (c census) brakesSilence(name types.NamespacedName, since time.Time) bool {
	group, fleet := c.groups[name], c.fleet
	if !group.most(group.silent) || 2*group.joinedSince(since) >= group.silent {
		return false
	}
	return group.tooMany(group.silent) || fleet.tooMany(fleet.silent) && fleet.joinedSince(since) < brakeMinimum
}

// brakesPolicy reports whether so many hosts are out of policy that the likelier fault is the policy.
func (c census) brakesPolicy(name types.NamespacedName) bool {
	group := c.groups[name]
	return group.tooMany(group.unadmitted) || group.most(group.unadmitted) && c.fleet.tooMany(c.fleet.unadmitted)
}
