package hosts

import (
	"testing"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/registration"
)

func TestHostKeepsOnlyARevisionAndAnAccountThatThePlaneGaveIt(t *testing.T) {
	for name, c := range map[string]struct {
		// The group has moved to "new". Each word stands for a revision and for a service account.
		proven, claimed      string
		onTrial              bool
		wantUsed, wantProven string
	}{
		"a new host":                   {wantUsed: "new", wantProven: "new"},
		"one that has yet to change":   {proven: "old", claimed: "old", wantUsed: "old", wantProven: "old"},
		"one on trial":                 {proven: "old", claimed: "new", onTrial: true, wantUsed: "new", wantProven: "old"},
		"one that has passed":          {proven: "old", claimed: "new", wantUsed: "new", wantProven: "new"},
		"one with no sidecar just now": {proven: "old", wantUsed: "new", wantProven: "old"},
		"one that claims another":      {proven: "old", claimed: "admin", wantUsed: "new", wantProven: "new"},
		"one that does so on trial":    {proven: "old", claimed: "admin", onTrial: true, wantUsed: "new", wantProven: "old"},
		"one that does so as it joins": {claimed: "admin", wantUsed: "new", wantProven: "new"},
	} {
		running := &onboardingv1.SidecarState{Generation: c.claimed, Revision: c.claimed, ServiceAccount: c.claimed, OnTrial: c.onTrial}
		got := sidecarStatus(registration.SidecarStatus{ProvenRevision: c.proven, ProvenServiceAccount: c.proven}, running, "target", "new", "new")
		if got.ServiceAccount != c.wantUsed || got.ProvenServiceAccount != c.wantProven || got.ProvenRevision != c.wantProven {
			t.Errorf("%s uses %q, and has proven the account %q and the revision %q", name, got.ServiceAccount, got.ProvenServiceAccount, got.ProvenRevision)
		}
	}
}
