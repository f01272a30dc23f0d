package backoff_test

import (
	"context"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"mesh.internal/onboarding/backoff"
)

func TestDelayDoublesUpToItsLimit(t *testing.T) {
	for retries, want := range map[int]float64{0: 1, 1: 2, 3: 8, 4: 15, 34: 15, 64: 15, math.MaxInt: 15} {
		if got := backoff.Delay(retries, time.Second, 15*time.Second); got.Seconds() != want {
			t.Errorf("after %d retries the delay is %s, want %v s", retries, got, want)
		}
	}
	if got := backoff.Delay(0, time.Minute, time.Second); got != time.Second {
		t.Errorf("a first delay above the limit gives %s", got)
	}
}

func TestSleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		start := time.Now()
		first, second := backoff.Sleep(ctx, 2*time.Second), backoff.Sleep(ctx, time.Hour)
		if !first || second || time.Since(start) != 3*time.Second {
			t.Errorf("the sleeps gave %v and %v after %s, want true and false after 3s", first, second, time.Since(start))
		}
	})
}

func TestEveryRunsAtOnceAndThenPauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		start := time.Now()
		var seconds []float64
		for range backoff.Every(ctx, 3*time.Second) {
			seconds = append(seconds, time.Since(start).Seconds())
			time.Sleep(time.Second)
		}
		if want := []float64{0, 4, 8}; !slices.Equal(seconds, want) {
			t.Errorf("the body ran at %v s, want %v", seconds, want)
		}
	})
}
