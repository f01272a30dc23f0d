package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"syscall"
	"time"

	"mesh.internal/onboarding/backoff"
)

// ErrNotRunning means that no agent has the state directory.
var ErrNotRunning = errors.New("the agent is not running")

// Client talks to the agent of a state directory, about one of its workloads or with "" about the host.
type Client struct{ Dir, Workload string }

// Status returns the agent's status.
func (c Client) Status(ctx context.Context) (Status, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, 30*time.Second, errors.New("the agent does not answer; restart it"))
	defer cancel()
	return c.Give(ctx, Order{Verb: watch}, func(Status) bool { return true })
}

// Await returns the first status for which done is true, or the last with the error.
// It waits for an agent and the workload to appear, and outlasts its restarts.
func (c Client) Await(ctx context.Context, done func(Status) bool) (last Status, err error) {
	for retries := 0; ; retries++ {
		last, err = c.Give(ctx, Order{Verb: watch}, done)
		if !errors.Is(err, ErrNotRunning) && !errors.Is(err, ErrNoWorkload) {
			return last, err
		}
		if !backoff.Sleep(ctx, backoff.Delay(retries, 5*time.Millisecond, 200*time.Millisecond)) {
			return Status{}, err
		}
	}
}

// Give has an order carried out, and then follows the status until done is true of it.
func (c Client) Give(ctx context.Context, order Order, done func(Status) bool) (last Status, err error) {
	conn, err := atSocket(c.Dir, func(path string) (net.Conn, error) {
		return new(net.Dialer).DialContext(context.WithoutCancel(ctx), "unix", path)
	})
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return last, ErrNotRunning
	} else if err != nil {
		return last, fmt.Errorf("cannot reach the agent: %w", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	order.Workload = c.Workload
	_ = json.NewEncoder(conn).Encode(order)
	for replies := json.NewDecoder(conn); ; {
		var r reply
		switch err := replies.Decode(&r); {
		case err != nil && ctx.Err() != nil:
			return last, context.Cause(ctx)
		case err != nil:
			return last, ErrNotRunning
		case r.Status == nil:
			return last, errors.New(r.Error)
		}
		if last, err = r.Status.Of(c.Workload); err != nil || done(last) {
			return last, err
		}
	}
}
