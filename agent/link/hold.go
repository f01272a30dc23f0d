package link

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/backoff"
)

const (
	firstBackoff = 200 * time.Millisecond
	// refusedBackoff is the longest wait after a failure that somebody has to mend.
	refusedBackoff = 30 * time.Second
	// defaultHeartbeat holds until the plane names its own.
	defaultHeartbeat = 5 * time.Second
)

// Evidence returns what vouches for the host in an attempt, or nil if its key is enough.
type Evidence func(ctx context.Context, planeName string, digest onboardingv1.Digest, attempt int) (*onboardingv1.Evidence, error)

// Event is a message from the plane, or the failure that ended a link.
type Event struct {
	Message *onboardingv1.LinkResponse
	// Skew is how far the host's clock is ahead of the plane's.
	Skew time.Duration
	// Roots comes with a welcome, if the client has taken new PEM roots for the plane. They should be stored.
	Roots   []byte
	Failure *Failure
}

// Report sets the state that this link and every later one sends. The client keeps it.
func (c *Client) Report(state *onboardingv1.HostState) {
	c.mu.Lock()
	c.state = state
	c.mu.Unlock()
	select {
	case c.reported <- struct{}{}:
	default:
	}
}

func (c *Client) lastReport() *onboardingv1.HostState {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state
}

// Hold keeps a link up until ctx ends. A state must have been reported. A host
// that is not enrolled does not join while its clock is far out.
func (c *Client) Hold(ctx context.Context, enrolled bool, evidence Evidence, handle func(Event)) {
	h := &holder{Client: c, enrolled: enrolled, evidence: evidence, handle: handle, heartbeat: defaultHeartbeat}
	for {
		failure := c.route.failure(h.link(ctx))
		if ctx.Err() != nil {
			return
		}
		handle(Event{Failure: failure, Skew: h.skew})
		jitter := rand.N(longestWait(h.failures, h.heartbeat, failure)) //nolint:gosec // Jitter.
		if !backoff.Sleep(ctx, failure.retryAfter+jitter) {
			return
		}
		h.failures++
		if !failure.Transient() {
			h.refusals++
		}
	}
}

// longestWait is the backoff after some failures in a row. A host comes back
// from an outage within two heartbeats, well before the plane gives it up.
func longestWait(failures int, heartbeat time.Duration, last *Failure) time.Duration {
	limit := refusedBackoff
	if last.Transient() || last.retryAfter > 0 {
		limit = 2 * heartbeat
	}
	return backoff.Delay(failures, firstBackoff, limit)
}

// holder is what one link leaves for the next.
type holder struct {
	*Client
	evidence Evidence
	handle   func(Event)

	enrolled           bool
	failures, refusals int
	heartbeat, skew    time.Duration
}

// link returns the error that ends one link.
func (h *holder) link(ctx context.Context) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	s := &stream{holder: h, silence: time.AfterFunc(min(connectTimeout, max(2*h.heartbeat, 3*time.Second)), func() { end(errStalled) })}
	defer s.silence.Stop()
	err := s.open(ctx)
	if err == nil {
		err = s.run(ctx)
	}
	err = cmp.Or(context.Cause(ctx), err)
	// A refusal shows that the connection works, and so does not take it from the other workloads.
	if s.shared != nil && !errors.Is(err, context.Canceled) && h.route.failure(err).Reason == Unreachable {
		h.host.Shared.current.CompareAndSwap(s.shared, nil)
	}
	return err
}
