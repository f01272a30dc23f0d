package rollout

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/intstr"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

// host is what a step needs of a registration.
type host struct {
	name               string
	connected, healthy bool
	sidecar            registration.SidecarStatus
}

// step returns the hosts that may now switch to a generation, and the group's progress.
func (p Plan) step(generation string, hosts []host) (permits []string, progress onboarding.RolloutProgress) {
	hosts = slices.SortedFunc(slices.Values(hosts), func(a, b host) int { return cmp.Compare(a.name, b.name) })
	var serving, idle []string
	var switching, proven int
	var halted, blocked string
	for _, h := range hosts {
		status := h.sidecar
		progress.Hosts++
		switch {
		case status.Running == generation && !status.OnTrial:
			progress.Updated++
			if h.healthy {
				proven++
			}
		case status.Rejected == generation:
			halted = cmp.Or(halted, fmt.Sprintf("%s undid the change: %s", h.name, status.Problem))
		case status.OnTrial || status.Permitted == generation:
			// One that has gone silent still counts: the change may be why.
			switching++
		case !h.connected:
		case status.Staged == generation && h.healthy:
			serving = append(serving, h.name)
		case status.Staged == generation:
			idle = append(idle, h.name)
		case status.Problem != "" && status.Rejected == "":
			blocked = cmp.Or(blocked, h.name+": "+status.Problem)
		}
	}
	switch {
	case halted != "":
		progress.Phase, progress.Message = onboarding.RolloutHalted, halted
	case p.Problem != "":
		progress.Phase, progress.Message = onboarding.RolloutBlocked, p.Problem
	case progress.Updated == progress.Hosts:
		progress.Phase = onboarding.RolloutComplete
	case p.paused:
		progress.Phase = onboarding.RolloutPaused
	case blocked != "" && switching+len(serving)+len(idle) == 0:
		progress.Phase, progress.Message = onboarding.RolloutBlocked, blocked
	default:
		progress.Phase = onboarding.RolloutProgressing
		limit, _ := intstr.GetScaledValueFromIntOrPercent(&p.maxUnavailable, len(hosts), false)
		limit = max(limit, 1)
		if proven < p.canary {
			limit = min(limit, p.canary-proven)
		}
		// A host that gets no traffic has none to lose, and the change may be its cure.
		permits = slices.Concat(idle, serving[:max(0, min(len(serving), limit-switching))])
		progress.Message = fmt.Sprintf("%d switching", switching+len(permits))
	}
	return permits, progress
}
