package rollout

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/kube"
)

// endTurns keeps the turns that are still in use, and halts a change that a host did not survive.
func (s *step) endTurns() {
	for _, turn := range s.State.Turns {
		i := slices.IndexFunc(s.hosts, func(h *host) bool { return h.name == turn.Host })
		if turn.Kind == onboarding.TurnCordon && turn.Change != "" && (i < 0 || !s.hosts[i].cordonQueued || s.hosts[i].lost()) {
			turn.Kind = onboarding.TurnGeneration
		}
		switch {
		case i < 0 && turn.Unproven:
			// An autoscaler replaces a host that the change has broken, and would then do the same to the next.
			s.halt(turn, turn.Host+" went away during its trial")
		case i < 0:
		case s.hosts[i].lost() && turn.Kind == onboarding.TurnGeneration:
			s.halt(turn, turn.Host+" was lost during its turn")
		case !s.hosts[i].lost() && !finished(s.hosts[i], turn):
			s.hosts[i].turn = turn
		}
	}
}

func finished(h *host, turn onboarding.Turn) bool {
	switch sidecar := h.sidecar; {
	case turn.Kind == onboarding.TurnCordon:
		return !h.cordonQueued
	case turn.OverlapOnly && sidecar.WithdrawalReason != "" && h.healthy && !sidecar.OnTrial:
		return true
	case turn.Kind == onboarding.TurnOwnChange:
		return sidecar.OwnChange != turn.Change
	case sidecar.OnTrial:
		return false
	default:
		// A host that no longer has the change ready has made it, undone it, been told of a newer one, or cannot make it.
		return sidecar.Staged != turn.Change || turn.OthersServe
	}
}

// halt stops the change of a turn, unless the operator has already made another.
func (s *step) halt(turn onboarding.Turn, message string) {
	halt := onboarding.Halt{Generation: turn.Change, Release: turn.Release, Message: message, Since: metav1.NewTime(s.Now)}
	if s.next.Halt.Message == "" && s.holds(halt) {
		s.next.Halt = halt
	}
}

// holds reports whether a halt concerns the group's present change. Invalid settings lift none.
func (s *step) holds(halt onboarding.Halt) bool {
	return s.generation == "" || halt.Generation == s.generation || halt.Release != "" && halt.Release == s.Plan.Release()
}

// findHalt looks for hosts that show the change to be bad, outside a turn too.
func (s *step) findHalt() {
	// A group's first hosts may well be lost before they serve, which is no reason to halt unless a rollout gave them their version.
	changing := s.Plan.Version != "" && s.Plan.Version != s.status.ProvenVersion || s.count(func(h *host) bool { return h.sidecar.Running != s.generation }) > 0
	for _, h := range s.hosts {
		switch {
		case h.sidecar.Rejected == s.generation && h.sidecar.Running != s.generation:
			s.halt(s.newTurn(h), fmt.Sprintf("%s undid the change: %s", h.name, h.sidecar.Problem))
		case h.lost() && !h.untried && h.sidecar.Running == s.generation && s.proofs == 0 && changing && s.next.Completed != s.generation:
			s.halt(s.newTurn(h), h.name+" was lost after the change, and no other host serves on it")
		}
	}
}

func (s *step) newTurn(h *host) onboarding.Turn {
	turn := onboarding.Turn{Host: h.name, Kind: onboarding.TurnGeneration, Change: s.generation, Unproven: s.proofs == 0}
	if s.Plan.Version != s.status.ProvenVersion {
		turn.Release = s.Plan.Release()
	}
	return turn
}

// giveTurns spends what is left of the budget. A host that gets no traffic has none to lose, so it needs none of it.
// Nor does a host that overlaps its sidecars, which only waits for the hosts that are changing or that may show the change to be bad.
func (s *step) giveTurns(moving bool) {
	budget, _ := intstr.GetScaledValueFromIntOrPercent(&s.Plan.maxUnavailable, len(s.hosts), false)
	budget = max(budget, 1)
	out, changing := s.count((*host).unavailable), s.count((*host).changing)
	suspect := s.count(func(h *host) bool { return !h.changing() && h.suspect(s.generation) })
	give := func(h *host, turn onboarding.Turn) bool {
		overlaps, ahead := h.sidecar.Overlaps && turn.Kind != onboarding.TurnCordon && !isProbeChange(turn), changing
		if turn.Kind == onboarding.TurnGeneration {
			ahead += suspect
		}
		fits := out < budget || h.unavailable() && out == budget
		fitsBeside := overlaps && (ahead < budget || h.changing() && ahead == budget)
		if h.healthy && !fits && !fitsBeside {
			return false
		}
		turn.OverlapOnly = h.healthy && !fits
		if h.healthy && len(s.hosts) == 1 && !isProbeChange(turn) && !overlaps {
			// OnlyHostDisrupted means that the group's only host gets no traffic during a change.
			s.record(kube.Event{Reason: "OnlyHostDisrupted",
				Message: h.name + " is the group's only host, so the group gets no traffic during its change; add a second host"})
		}
		if !h.unavailable() {
			out++
		}
		if !h.changing() {
			changing++
		}
		h.turn = turn
		return true
	}
	for _, h := range s.hosts {
		switch {
		// A host cannot put its cordon off by keeping another turn.
		case h.cordonQueued && h.turn.Kind != onboarding.TurnCordon:
			turn := onboarding.Turn{Host: h.name}
			// A change that it has begun goes on, so it gets that turn back afterwards.
			if h.turn.Kind == onboarding.TurnGeneration {
				turn = h.turn
			}
			turn.Kind = onboarding.TurnCordon
			give(h, turn)
		case h.turn.Kind != "" || h.busy:
		case h.connected && h.sidecar.OwnChange != "":
			give(h, onboarding.Turn{Host: h.name, Kind: onboarding.TurnOwnChange, Change: h.sidecar.OwnChange})
		}
	}
	if !moving {
		return
	}
	canaries := s.canaries()
	for _, h := range s.candidates() {
		if canaries.allow(h) && give(h, s.newTurn(h)) {
			canaries.add(h)
		}
	}
}

// candidates returns the hosts that are ready for the change, with those first that can prove the most.
func (s *step) candidates() []*host {
	var ready []*host
	for _, h := range s.hosts {
		// A host on trial of an earlier change goes straight on to this one.
		free := h.turn.Kind == "" || h.turn.Kind == onboarding.TurnGeneration && h.turn.Change != s.generation && h.sidecar.OnTrial
		if free && !h.busy && h.connected && h.sidecar.Staged == s.generation && (h.healthy || s.proofs > 0 || h.sidecar.Postponed != s.generation) {
			ready = append(ready, h)
		}
	}
	rank := func(h *host) int {
		switch {
		case h.healthy:
			return 0
		case h.cordoned():
			return 2
		}
		return 1
	}
	slices.SortStableFunc(ready, func(a, b *host) int { return rank(a) - rank(b) })
	return ready
}

// canaries limits how many hosts have a change that too few serve on.
type canaries struct {
	needed, proofs int
	// A cordoned host cannot serve, so it keeps only other cordoned hosts waiting.
	trying, cordoned int
}

func (s *step) canaries() *canaries {
	c := &canaries{needed: s.Plan.canary - s.proofs, proofs: s.proofs}
	for _, h := range s.hosts {
		if h.hasTurnFor(s.generation) || h.sidecar.Running == s.generation && !s.proves(h) && !h.untried {
			c.add(h)
		}
	}
	return c
}

func (c *canaries) add(h *host) {
	if h.cordoned() {
		c.cordoned++
	} else {
		c.trying++
	}
}

func (c *canaries) allow(h *host) bool {
	switch {
	case c.needed <= 0:
		return true
	case h.cordoned():
		return c.trying+c.cordoned == 0
	case !h.healthy && c.proofs == 0:
		return c.trying == 0
	}
	return c.trying < c.needed
}

// listTurns returns the turns to store. It tells a host that does not serve on an unproven change when others serve without it.
func (s *step) listTurns() (turns []onboarding.Turn) {
	othersServe := s.proofs == 0 && s.count(func(h *host) bool { return h.serving() && h.sidecar.Running != s.generation }) > 0
	for _, h := range s.hosts {
		if turn := h.turn; turn.Kind != "" {
			turn.OthersServe = othersServe && turn.Unproven && !h.healthy && h.sidecar.OnTrial && h.sidecar.Running == turn.Change
			turns = append(turns, turn)
		}
	}
	return turns
}
