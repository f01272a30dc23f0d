package rollout

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

// host is what a step needs of a registration.
type host struct {
	name, version      string
	connected, healthy bool
	// reason is that of its health.
	reason       string
	cordonQueued bool
	sidecar      *registration.SidecarStatus
	// turn has no kind if the host has none.
	turn onboarding.Turn
	// busy says that the other kind of rollout is changing the host. A failure would not show which change was at fault.
	busy bool
	// untried says that the host has the change without having made it, as a new host has the plane's agent. It stands in for no canary.
	untried bool
	// waiting says what keeps the host from getting the change ready, if it has said.
	waiting string
}

func newHost(record *registration.WorkloadAutoRegistration) *host {
	health := record.Status.Condition(registration.ConditionHealthy)
	return &host{
		name: record.Name, version: record.Spec.Registration.Sidecar.Istio.Version,
		connected: record.Status.ActiveAgentConnection != nil, healthy: health.Status == metav1.ConditionTrue, reason: health.Reason,
		cordonQueued: record.Status.CordonQueued, sidecar: &record.Status.Sidecar,
	}
}

// serving leaves out a silent host, which may have its traffic but proves nothing.
func (h *host) serving() bool { return h.connected && h.healthy }

func (h *host) lost() bool { return !h.connected && h.reason == onboardingv1.HealthHostLost }

func (h *host) cordoned() bool { return h.reason == onboardingv1.HealthCordoned }

// changing also goes by the registration, in case the list of turns was lost.
func (h *host) changing() bool {
	return h.turn.Kind != "" || h.busy || h.sidecar.OnTrial || h.sidecar.Permitted != ""
}

// unavailable reports whether a host counts against the budget.
func (h *host) unavailable() bool { return !h.serving() || h.changing() }

// suspect reports whether a host has made a change and does not serve, for no reason that somebody chose.
func (h *host) suspect(generation string) bool {
	return h.sidecar.Running == generation && !h.serving() && !h.cordoned()
}

func (h *host) updated(generation string) bool {
	return h.sidecar.Running == generation && !h.sidecar.OnTrial
}

func (h *host) hasTurnFor(generation string) bool {
	return h.turn.Kind != onboarding.TurnOwnChange && h.turn.Change != "" && h.turn.Change == generation
}

// describe names a host that a change waits for, and says why.
func (h *host) describe() string {
	switch {
	case h.lost():
		return h.name + " (lost)"
	case !h.connected:
		return h.name + " (disconnected)"
	case !h.healthy:
		return h.name + " (" + h.reason + ")"
	case h.waiting != "":
		return h.name + " (" + h.waiting + ")"
	case h.sidecar.OnTrial:
		return h.name + " (soaking)"
	case h.changing():
		return h.name + " (its turn)"
	case h.sidecar.Draining > 1:
		return h.name + " (draining two sidecars)"
	}
	return h.name + " (getting the change)"
}
