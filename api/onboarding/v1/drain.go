package onboardingv1

import "time"

// DefaultDrainLimit holds for a group that sets none, and under a plane that sends none.
const DefaultDrainLimit = 15 * time.Minute

// LongestDrain returns how long a replaced sidecar keeps its connections, and a stop waits for requests.
func (x *BootConfig) LongestDrain() time.Duration {
	if limit := x.GetDrainLimit(); limit != nil {
		return limit.AsDuration()
	}
	return DefaultDrainLimit
}
