package attest

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/types/known/durationpb"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/backoff"
)

const (
	// quotaSlots is how many hosts are worked on at once under one quota.
	quotaSlots = 16
	// queueTimeout is how long a host waits for a slot before it is told to come back.
	queueTimeout = 15 * time.Second
	callAttempts = 3
	minPause     = 500 * time.Millisecond
	maxPause     = 10 * time.Second
	// maxRetryAfter limits the pause that an API can ask for.
	maxRetryAfter = time.Hour
)

// quotas paces the calls to one API. The cloud counts each scope, such as an
// account and region, apart, so a busy one holds up no other.
type quotas struct {
	api   string
	rate  rate.Limit
	burst int
	// transient reports whether an error is throttling or the API's own fault.
	transient func(error) bool

	mu     sync.Mutex
	scopes map[string]*quota
}

type quota struct {
	api       string
	transient func(error) bool
	limiter   *rate.Limiter
	slots     chan struct{}

	mu        sync.Mutex
	pushbacks int
	resume    time.Time
}

func transientStatus(status int) bool {
	return status == http.StatusTooManyRequests || status >= http.StatusInternalServerError
}

// of returns a scope's quota. Scopes are never forgotten, so no unverified
// claim may name one.
func (qs *quotas) of(scope string) *quota {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if qs.scopes == nil {
		qs.scopes = map[string]*quota{}
	}
	if qs.scopes[scope] == nil {
		qs.scopes[scope] = &quota{api: qs.api, transient: qs.transient, limiter: rate.NewLimiter(qs.rate, qs.burst), slots: make(chan struct{}, quotaSlots)}
	}
	return qs.scopes[scope]
}

// enter takes a slot, to be given back with leave. Hosts are turned away here
// and not between calls, so that no call is spent on half a look-up.
func (q *quota) enter(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, queueTimeout)
	defer cancel()
	select {
	case q.slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return retryLater(failureLifetime, "too many hosts are waiting for %s", q.api)
	}
}

func retryLater(after time.Duration, format string, args ...any) error {
	refusal := onboardingv1.Refuse(onboardingv1.Refusal_REASON_UNAVAILABLE, "", format, args...)
	refusal.RetryAfter = durationpb.New(after)
	return refusal
}

func (q *quota) leave() { <-q.slots }

// paced makes a call within the quota. When the API pushes back, every caller
// under the quota pauses, and the call is tried again.
func paced[T any](ctx context.Context, q *quota, call func() (T, error)) (reply T, err error) {
	for range callAttempts {
		if err := q.wait(ctx); err != nil {
			return reply, err
		}
		reply, err = call()
		again := err != nil && q.transient(err)
		q.note(again, retryAfter(err))
		if !again {
			break
		}
	}
	return reply, err
}

func (q *quota) wait(ctx context.Context) error {
	q.mu.Lock()
	pause := time.Until(q.resume)
	q.mu.Unlock()
	if pause > queueTimeout {
		return retryLater(pause, "%s has told the plane to wait for %s", q.api, pause.Round(time.Second))
	}
	if !backoff.Sleep(ctx, pause) {
		return ctx.Err()
	}
	return q.limiter.Wait(ctx)
}

func (q *quota) note(pushedBack bool, asked time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !pushedBack {
		q.pushbacks = 0
		return
	}
	now := time.Now()
	if !now.Before(q.resume) { // Calls that failed together count once.
		pause := backoff.Delay(q.pushbacks, minPause, maxPause)
		q.pushbacks++
		q.resume = now.Add(pause + rand.N(pause/2)) //nolint:gosec // Jitter.
	}
	if until := now.Add(asked); until.After(q.resume) {
		q.resume = until
	}
}

// retryAfter returns the pause that a cloud's error asks for, if any.
func retryAfter(err error) time.Duration {
	var text string
	if reply, ok := errors.AsType[*azcore.ResponseError](err); ok && reply.RawResponse != nil {
		text = reply.RawResponse.Header.Get("Retry-After")
	} else if reply, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && reply.Response != nil && reply.Response.Response != nil {
		text = reply.Response.Header.Get("Retry-After")
	} else if reply, ok := errors.AsType[gcpError](err); ok {
		text = reply.retryAfter
	}
	if date, err := http.ParseTime(text); err == nil {
		return min(time.Until(date), maxRetryAfter)
	}
	seconds, _ := strconv.ParseUint(text, 10, 32)
	return min(time.Duration(seconds)*time.Second, maxRetryAfter) //nolint:gosec // It has 32 bits.
}
