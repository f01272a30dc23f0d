package host

import (
	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/capture"
)

// CheckAlone fails if another agent captures in this network namespace, before
// a token is spent or a second Envoy shares that one's ports. A host that
// already runs a sidecar without capture goes on as it has.
func (s Setup) CheckAlone(dir state.Dir) error {
	if active := s.boot.Active; active != nil && active.Sidecar().GetMode() != onboardingv1.Mode_MODE_TRANSPARENT {
		return nil
	}
	return capture.CheckAlone(string(dir))
}
