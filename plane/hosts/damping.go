package hosts

import (
	"fmt"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// limit allows a burst of some act, and then one for each period. Its state is
// a time, which each act moves one period further ahead of the clock.
type limit struct {
	burst  int
	period time.Duration
}

// recoveryLimit is how often a host may return to rotation from a fault.
func recoveryLimit() limit { return limit{burst: 5, period: 20 * time.Second} }

// changeLimit is how often a host may have its records written, withdrawals apart.
func changeLimit() limit { return limit{burst: 30, period: time.Second} }

func (l limit) wait(state, now time.Time) time.Duration {
	if state.Before(now) {
		return 0
	}
	return max(0, state.Sub(now)-time.Duration(l.burst-1)*l.period)
}

func (l limit) spend(state, now time.Time) time.Time { return latest(state, now).Add(l.period) }

// hadFault reports whether a host was out through a fault of its own.
func hadFault(last *onboardingv1.Health) bool {
	return last.Faulty() && last.GetReason() != onboardingv1.HealthCordoned && last.GetReason() != onboardingv1.HealthHostLost
}

// damp keeps a host out whose health keeps changing. It never delays a withdrawal.
func (d *decider) damp(health, last *onboardingv1.Health) *onboardingv1.Health {
	recoveries := recoveryLimit()
	wait := recoveries.wait(d.Memory.recoveries, d.Now)
	if wait == 0 || !hadFault(last) || !health.GetHealthy() && (last.GetReason() != onboardingv1.HealthFlapping || !hadFault(health)) {
		return health
	}
	d.wake(wait)
	return &onboardingv1.Health{Reason: onboardingv1.HealthFlapping, Message: fmt.Sprintf(
		"the host's health keeps changing, so it returns to rotation at most once in %s; mend the application, or raise the probe's failureThreshold",
		recoveries.period)}
}
