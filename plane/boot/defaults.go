package boot

import (
	"fmt"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// defaultsOf returns the version of the defaults that a group asks for. It is 0
// without the annotation, which leaves the generation as earlier planes computed it.
func defaultsOf(annotations map[string]string) (uint32, error) {
	switch value, set := annotations[onboardingv1.DefaultsAnnotation]; {
	case !set:
		return 0, nil
	case value == "1":
		return onboardingv1.FirstDefaults, nil
	case value == "2":
		return onboardingv1.CurrentDefaults, nil
	default:
		return 0, fmt.Errorf(`annotation %s is %.40q; use "1" or "2", or remove it`, onboardingv1.DefaultsAnnotation, value)
	}
}

// DefaultsWarnings says so if a host lacks the current defaults, and its group has not chosen that.
func (t *Template) DefaultsWarnings(running *onboardingv1.SidecarState) []string {
	sidecar := t.config.GetSidecar()
	switch asked, follows := sidecar.GetDefaults(), running.GetDefaults(); {
	case sidecar.GetMode() == onboardingv1.Mode_MODE_PROXYLESS || running.GetGeneration() == "":
		return nil
	case asked == 0 && follows == onboardingv1.FirstDefaults:
		lacks := "it may say Serving while Envoy has no listener for its requests"
		if sidecar.GetMode() == onboardingv1.Mode_MODE_TRANSPARENT {
			lacks = "only the group's own ports are captured, and they take plaintext while the agent is stopped"
		}
		return []string{fmt.Sprintf(`the host follows version 1 of the defaults, so %s; annotate the WorkloadGroup with %s: "2" to opt in, or "1" to stay. Either restarts its sidecars in turn`,
			lacks, onboardingv1.DefaultsAnnotation)}
	case asked > onboardingv1.FirstDefaults && follows == 0:
		return []string{fmt.Sprintf("the group asks for version %d of the defaults, but the host's agent knows only version 1; upgrade the agent", asked)}
	case follows < asked && follows != 0:
		return []string{fmt.Sprintf("the group asks for version %d of the defaults, but the host follows version %d until a change to the group next restarts its sidecar",
			asked, follows)}
	}
	return nil
}
