package link

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
)

const (
	maxJoins = 128
	joinWait = 10 * time.Second
	// newKeyRate bounds the attempts of unknown keys, each of which can cost a signature check and an API call.
	newKeyRate  = 500
	newKeyBurst = 2000
)

// turnstile bounds the joins under way. Enrolled hosts and new ones have
// separate places, so that new ones never delay enrolled ones.
type turnstile struct {
	newKeys             *rate.Limiter
	returning, arriving *semaphore.Weighted
}

func newTurnstile() turnstile {
	return turnstile{
		newKeys:   rate.NewLimiter(newKeyRate, newKeyBurst),
		returning: semaphore.NewWeighted(maxJoins), arriving: semaphore.NewWeighted(maxJoins),
	}
}

// enter waits for a place, or turns the host away with a time to retry.
func (t turnstile) enter(ctx context.Context, enrolled bool) (leave func(), err error) {
	places := t.returning
	if !enrolled {
		if places = t.arriving; !t.newKeys.Allow() {
			return nil, busy("the plane has too many new hosts at once")
		}
	}
	ctx, cancel := context.WithTimeout(ctx, joinWait)
	defer cancel()
	if places.Acquire(ctx, 1) != nil {
		return nil, busy("the plane has too many joins at once")
	}
	return func() { places.Release(1) }, nil
}
