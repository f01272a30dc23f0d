package link

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	"k8s.io/utils/lru"
)

const (
	maxJoins = 128
	joinWait = 10 * time.Second
	// newKeyRate bounds the attempts of unknown keys, each of which can cost a signature check and an API call.
	newKeyRate  = 500
	newKeyBurst = 2000
	// An enrolled host that connects more often than this queues with the unknown ones.
	returnEvery = 2 * time.Second
	returnBurst = 10
)

// joinLimiter bounds the joins under way. Enrolled hosts and new ones have
// separate places, so that new ones never delay enrolled ones.
type joinLimiter struct {
	newKeys             *rate.Limiter
	returning, arriving *semaphore.Weighted
	// returns holds a limiter for each enrollment that has returned lately.
	returns *lru.Cache
}

func newJoinLimiter() joinLimiter {
	return joinLimiter{
		returns:   lru.New(newKeyBurst),
		newKeys:   rate.NewLimiter(newKeyRate, newKeyBurst),
		returning: semaphore.NewWeighted(maxJoins), arriving: semaphore.NewWeighted(maxJoins),
	}
}

// favours reports whether an enrolled host may go ahead of new hosts this time.
func (t joinLimiter) favours(enrollment string) bool {
	cached, _ := t.returns.Get(enrollment)
	limiter, known := cached.(*rate.Limiter)
	if !known {
		limiter = rate.NewLimiter(rate.Every(returnEvery), returnBurst)
		t.returns.Add(enrollment, limiter)
	}
	return limiter.Allow()
}

// enter waits for a place, or turns the host away with a time to retry.
func (t joinLimiter) enter(ctx context.Context, enrolled bool) (leave func(), err error) {
	places := t.returning
	if !enrolled {
		places = t.arriving
		if !t.newKeys.Allow() {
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
