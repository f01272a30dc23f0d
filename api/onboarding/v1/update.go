package onboardingv1

import "strings"

// SameAgentVersion reports whether two changes of agent rollouts, each VERSION#ATTEMPT, have one version.
func SameAgentVersion(a, b string) bool {
	versionA, _, _ := strings.Cut(a, "#")
	versionB, _, _ := strings.Cut(b, "#")
	return versionA != "" && versionA == versionB
}
