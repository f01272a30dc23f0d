package registry

import (
	"testing"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

func TestMissingAccountIsTheReasonOnlyForAHostThatItKeepsOut(t *testing.T) {
	missing := assignment{problem: "it does not exist", noAccount: "it does not exist"}
	for _, c := range []struct {
		assigned         assignment
		says, root, want string
	}{
		{missing, "Starting", "", "NoServiceAccount"},
		{missing, "SidecarNotReady", "", "NoServiceAccount"},
		{missing, "ProbeFailed", "a root", "ProbeFailed"},
		{missing, "Serving", "", "Serving"},
		{missing, "Cordoned", "", "Cordoned"},
		{missing, "Leaving", "", "Leaving"},
		{missing, "", "", "Starting"},
		{assignment{problem: "another"}, "Starting", "", "Starting"},
	} {
		state := &onboardingv1.HostState{CertificateRoot: c.root, Sidecar: &onboardingv1.SidecarState{Generation: "a"}}
		if c.says != "" {
			state.Health = &onboardingv1.Health{Healthy: c.says == "Serving", Reason: c.says}
		}
		h := &hostView{state: state, enrollment: new(onboarding.Enrollment), record: new(registration.WorkloadAutoRegistration)}
		if got := verdict(h, nil, c.assigned).GetReason(); got != c.want {
			t.Errorf("a host that says %q with the root %q is %s, want %s", c.says, c.root, got, c.want)
		}
	}
}
