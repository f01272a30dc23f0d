package hosts

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kind"
)

const copyFix = "if this machine is a copy of another, remove its state directory and join it afresh; images must not hold a joined agent"

func superseded() *onboardingv1.Refusal {
	return onboardingv1.Refuse(onboardingv1.Refusal_REASON_UNAVAILABLE, "", "the host's registration has changed hands, so it must connect again")
}

func stillConnected(host string) *onboardingv1.Refusal {
	refusal := onboardingv1.Refuse(onboardingv1.Refusal_REASON_DUPLICATE_HOST, "after a power cut this clears by itself; "+copyFix,
		"another machine, or this one before it rebooted, is still connected as %s with the same key", host)
	refusal.RetryAfter = durationpb.New(time.Second)
	return refusal
}

// holdsRegistration reports whether the registration names the view's link.
func (v *View) holdsRegistration() bool {
	named := v.status().ActiveAgentConnection
	return v.Link != nil && named != nil && named.ConnectedTo == v.Replica && named.Since != nil && named.Since.Time.Equal(v.Link.Since)
}

// checkOwnership returns why a link may not write its host's records. One that
// has lost the registration never takes it back, since its host may be long gone.
func (v *View) checkOwnership() *onboardingv1.Refusal {
	named := v.status().ActiveAgentConnection
	switch {
	case v.holdsRegistration():
		return nil
	case v.Memory.claimed && !v.Link.State.GetLeaving():
		return superseded()
	case v.Registration != nil && isCopy(v.Link.Hello, v.Registration):
		return onboardingv1.Refuse(onboardingv1.Refusal_REASON_DUPLICATE_HOST,
			"a host that has moved to new hardware joins once its old registration is gone; "+copyFix,
			"another machine is registered as %s with the same key", v.Key.Name)
	case named == nil || named.Since == nil:
		return nil
	case named.Instance != v.Link.Hello.GetInstance() && named.ConnectedTo != v.Replica && v.HolderAlive:
		return stillConnected(v.Key.Name)
	case named.Since.After(v.Link.Since):
		return superseded()
	}
	return nil
}

// isCopy reports whether a link comes from another machine than the one that is registered.
func isCopy(hello *onboardingv1.Hello, record *registration.WorkloadAutoRegistration) bool {
	// A cloud's proof already ties the key to one machine.
	portable := kind.TraitsOf(record.Spec.Identity).Portable
	registered, linked := record.Status.Machine, hello.GetMachine()
	return portable && registered != "" && linked != "" && registered != linked
}
