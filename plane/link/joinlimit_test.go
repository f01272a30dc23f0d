package link

import (
	"testing"
	"testing/synctest"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

func expectShed(t *testing.T, err error) time.Duration {
	t.Helper()
	refusal := onboardingv1.RefusalOf(err)
	retry := refusal.GetRetryAfter().AsDuration()
	if refusal.GetReason() != onboardingv1.Refusal_REASON_UNAVAILABLE || retry < time.Second || retry > 3*time.Second {
		t.Fatalf("got %v with a retry after %s, want to be told to return in 1 to 3 s", err, retry)
	}
	return retry
}

func TestNewHostsCannotTakeThePlacesOfEnrolledOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, start := newJoinLimiter(), time.Now()
		var leave func()
		for _, enrolled := range []bool{false, true} {
			for range 128 {
				var err error
				if leave, err = gate.enter(t.Context(), enrolled); err != nil || time.Since(start) > 0 {
					t.Fatalf("a host (enrolled: %t) got %v after %s", enrolled, err, time.Since(start))
				}
			}
		}
		_, err := gate.enter(t.Context(), false)
		expectShed(t, err)
		if time.Since(start) != 10*time.Second {
			t.Errorf("a host with no place waited %s", time.Since(start))
		}
		time.AfterFunc(time.Second, leave)
		if _, err := gate.enter(t.Context(), true); err != nil {
			t.Errorf("a host that waited did not get the place that came free: %v", err)
		}
	})
}

func TestUnknownKeysAreRateLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, retries := newJoinLimiter(), map[time.Duration]bool{}
		flood := func(enrolled bool) (passed int) {
			for range 3000 {
				if leave, err := gate.enter(t.Context(), enrolled); err != nil {
					retries[expectShed(t, err)] = true
				} else {
					leave()
					passed++
				}
			}
			return passed
		}
		burst, enrolled := flood(false), flood(true)
		time.Sleep(time.Second)
		if next := flood(false); burst != 2000 || next != 500 || enrolled != 3000 {
			t.Errorf("of 3000, %d unknown keys passed at once and %d a second later, and %d enrolled ones", burst, next, enrolled)
		}
		if len(retries) < 1000 {
			t.Errorf("the hosts that were turned away return at only %d different times", len(retries))
		}
	})
}

func TestOneEnrolledKeyCannotKeepGoingFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, favoured := newJoinLimiter(), 0
		for range 128 {
			if gate.favours("restless") {
				favoured++
			}
		}
		if favoured != 10 || !gate.favours("another") {
			t.Errorf("one key went first %d times, or at the cost of another", favoured)
		}
	})
}
