package hosts

import (
	"slices"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube"
)

// noteRejection keeps the condition that says why Envoy rejects its configuration. Other
// hosts have no such condition, so that an upgrade of the plane does not write to them all.
func noteRejection(record *registration.WorkloadAutoRegistration, state *onboardingv1.HostState, now time.Time) {
	switch words := state.GetSidecar().GetRejectedConfig(); {
	case words != "":
		// RejectedByEnvoy means that the condition ConfigRejected holds Envoy's own error.
		setCondition(record, registration.ConditionConfigRejected, true, "RejectedByEnvoy", words, now)
	case state.GetHealth() == nil:
		// A restarted agent has yet to ask Envoy.
	default:
		record.Status.Conditions = slices.DeleteFunc(record.Status.Conditions, func(c registration.Condition) bool {
			return c.Type == registration.ConditionConfigRejected
		})
	}
}

func rejectionEvents(before, after *registration.Status) []kube.Event {
	if after.RejectedConfig() == "" || before.RejectedConfig() != "" {
		return nil
	}
	// ConfigRejected means that Envoy rejects configuration from istiod, and runs on the last that it accepted.
	return []kube.Event{{Reason: "ConfigRejected", Action: "Configure", Message: after.RejectedConfig()}}
}
