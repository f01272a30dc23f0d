package onboardingv1

// The versions of the defaults. A new default that could cut traffic belongs to
// a new version, so that a host that joined earlier keeps its behaviour until its group opts in.
const (
	FirstDefaults   uint32 = 1
	CurrentDefaults uint32 = 2
)

// DefaultsAnnotation is how a WorkloadGroup asks for a version of the defaults.
const DefaultsAnnotation = "onboarding.mesh.internal/defaults"
