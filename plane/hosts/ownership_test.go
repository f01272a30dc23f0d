package hosts

import (
	"testing"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/registration"
)

func TestWhichLinkMayTakeOverARegistration(t *testing.T) {
	const (
		allowed   = onboardingv1.Refusal_REASON_UNSPECIFIED
		duplicate = onboardingv1.Refusal_REASON_DUPLICATE_HOST
		again     = onboardingv1.Refusal_REASON_UNAVAILABLE
	)
	rebooted := func(v *View) { v.Link.Hello.Instance = "second boot" }
	copied := func(v *View) { v.Link.Hello.Machine = "copy" }
	claimed := func(v *View) { v.Memory.claimed = true }
	type changes []func(*View)
	for name, c := range map[string]struct {
		changes changes
		want    onboardingv1.Refusal_Reason
	}{
		"of the same agent":                    {nil, allowed},
		"of a new host":                        {changes{func(v *View) { v.Registration = nil }}, allowed},
		"of another boot, beside a live link":  {changes{rebooted}, duplicate},
		"of another boot, with a dead replica": {changes{rebooted, func(v *View) { v.HolderAlive = false }}, allowed},
		"of another boot, on the same replica": {changes{rebooted, func(v *View) { v.Replica = "plane" }}, allowed},
		"of a copy":                            {changes{copied}, duplicate},
		"of a copy of a silent host":           {changes{copied, func(v *View) { v.status().ActiveAgentConnection = nil }}, duplicate},
		"of a cloud's VM on new hardware":      {changes{copied, func(v *View) { v.Registration.Spec.Identity = taskIdentity() }}, allowed},
		"of an agent that names no machine":    {changes{func(v *View) { v.Link.Hello.Machine = "" }}, allowed},
		"older than the one on record":         {changes{func(v *View) { v.Link.Since = v.Link.Since.Add(-time.Hour) }}, again},
		"that has lost the registration":       {changes{claimed}, again},
		"that has lost it, and is leaving":     {changes{claimed, func(v *View) { v.Link.State.Leaving = true }}, allowed},
	} {
		v := &serving(t).View
		v.Registration.Spec.Identity = registration.Identity{JoinToken: new(registration.JoinTokenIdentity)}
		v.Registration.Status.Machine, v.Registration.Status.ActiveAgentConnection.Instance = "original", "first boot"
		v.Replica, v.HolderAlive, v.Memory = "another", true, new(Memory)
		v.Link.Hello, v.Link.Since = &onboardingv1.Hello{Machine: "original", Instance: "first boot"}, v.Now
		for _, change := range c.changes {
			change(v)
		}
		if got := v.checkOwnership(); got.GetReason() != c.want {
			t.Errorf("a link %s gets %v, want %v", name, got, c.want)
		}
	}
}
