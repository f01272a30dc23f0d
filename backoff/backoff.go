// Package backoff paces retries and polls, for the agent and the plane alike.
package backoff

import (
	"context"
	"time"
)

// Delay is first, doubled once for each earlier retry, up to a limit. A caller that a whole fleet runs at once adds jitter.
func Delay(retries int, first, limit time.Duration) time.Duration {
	// Halving the limit cannot overflow, as doubling first would.
	if first > limit>>retries {
		return limit
	}
	return first << retries
}

// Sleep reports whether the time passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// Every runs a loop's body at once, and then again each interval after the body has ended, until ctx ends.
func Every(ctx context.Context, interval time.Duration) func(yield func() bool) {
	return func(yield func() bool) {
		for more := true; more; {
			more = yield() && Sleep(ctx, interval)
		}
	}
}
