package attest

import (
	"context"
	"maps"
	"sync"
	"time"
)

const (
	// failureLifetime keeps callers that retry at once from repeating a failed call.
	failureLifetime = 5 * time.Second
	// computeTimeout limits work that goes on after its callers have given up.
	computeTimeout = time.Minute
)

// memo remembers results for a time, and lets concurrent callers share one computation.
type memo[K comparable, V any] struct {
	lifetime time.Duration

	mu      sync.Mutex
	results map[K]*result[V]
	swept   time.Time
}

type result[V any] struct {
	done    chan struct{}
	value   V
	err     error
	expires time.Time // Zero until done; guarded by the memo's lock.
}

func (r *result[V]) stale(now time.Time) bool { return !r.expires.IsZero() && !now.Before(r.expires) }

func newMemo[K comparable, V any](lifetime time.Duration) *memo[K, V] {
	return &memo[K, V]{lifetime: lifetime, results: map[K]*result[V]{}}
}

func (m *memo[K, V]) get(ctx context.Context, key K, compute func(context.Context) (V, error)) (V, error) {
	m.mu.Lock()
	now := time.Now()
	if now.Sub(m.swept) > time.Minute {
		maps.DeleteFunc(m.results, func(_ K, r *result[V]) bool { return r.stale(now) })
		m.swept = now
	}
	r := m.results[key]
	if r == nil || r.stale(now) {
		r = &result[V]{done: make(chan struct{})}
		m.results[key] = r
		// One caller's giving up must not fail the others.
		go m.fill(context.WithoutCancel(ctx), r, compute)
	}
	m.mu.Unlock()

	select {
	case <-r.done:
		return r.value, r.err
	case <-ctx.Done():
		var none V
		return none, ctx.Err()
	}
}

func (m *memo[K, V]) fill(ctx context.Context, r *result[V], compute func(context.Context) (V, error)) {
	defer close(r.done)
	ctx, cancel := context.WithTimeout(ctx, computeTimeout)
	defer cancel()
	r.value, r.err = compute(ctx)
	lifetime := m.lifetime
	if r.err != nil {
		lifetime = failureLifetime
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	r.expires = time.Now().Add(lifetime)
}
