package hosts

import (
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kind"
)

// leaveOutCapture is for a task, since Fargate gives no container the right to change its firewall.
func (s *Settings) leaveOutCapture() {
	var err error
	if s.Template, err = s.Template.WithoutCapture(); err != nil {
		s.Invalid = err.Error()
	}
	// Without a proven template, a new host starts on the current one.
	s.Proven, _ = s.Proven.WithoutCapture()
}

// falseAddress refuses a task that would register an address other than its own. A VM may be behind a gateway
// that its cloud does not list, but a task has one interface for life, and whoever may assume its role can speak for it.
func (d *decider) falseAddress() *onboardingv1.Refusal {
	if !kind.TraitsOf(d.Enrollment.Spec.Identity).OwnAddressOnly {
		return nil
	}
	address, _ := chooseAddress(recordSpec(d.Enrollment, d.Link.State, nil, registration.IstioSidecar{}).Registration, d.Link.Source)
	if address == "" || cloudConfirms(d.Enrollment, address) {
		return nil
	}
	return onboardingv1.Refuse(onboardingv1.Refusal_REASON_PROOF_FORGED,
		"a task registers its private address only; remove --address, and settings.connectedOver",
		"ECS does not list address %s for this task", address)
}
