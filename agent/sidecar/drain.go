package sidecar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/agent/task"
	"mesh.internal/onboarding/backoff"
	"mesh.internal/onboarding/sidecar/configdump"
)

const (
	// reconnectTime lets busy HTTP callers move before the listeners close.
	reconnectTime = 500 * time.Millisecond
	// closePatience is how long a sidecar may fail to close its listeners. It takes connections all that time.
	closePatience = 10 * time.Second
	// quitPatience is how long a drained sidecar has to exit before it is killed.
	quitPatience  = 2 * time.Second
	askTimeout    = 2 * time.Second
	countInterval = time.Second
)

// Admin returns Envoy's admin port.
func (s *Sidecar) Admin(deployment *state.Deployment) configdump.Admin {
	return configdump.NewAdmin(deployment.Placed().AdminPort, s.slot.Account.UID, s.slot.Network)
}

// Drain closes the listeners, unless that is done, and then counts the connections. The process is not restarted any more.
// private are the ports that sidecars do not share.
func (s *Sidecar) Drain(deployment *state.Deployment, closed bool, private []uint16) {
	admin, now := s.Admin(deployment), &s.state
	s.slot.Tasks.End(readinessTask, killTask, logsTask)
	s.slot.Tasks.Keep(processTask, fmt.Sprint("drain", s.number), func(ctx context.Context, post task.Post) {
		alive, ended := context.WithCancel(ctx)
		var watching sync.WaitGroup
		defer watching.Wait()
		defer ended()
		watching.Go(func() {
			task.Retry(alive, countInterval, func() error { return s.slot.Runner.AwaitEnd(alive) })
			ended()
		})
		var err error
		if !closed {
			var warning error
			if warning, err = s.closeListeners(alive, admin, private); err == nil {
				post(func() { now.Closed, now.CloseWarning = true, warning })
			}
		}
		// One that will not close its listeners has to go.
		if err == nil {
			awaitIdle(alive, admin, func(connections int) { post(func() { now.Connections, now.Counted = connections, true }) })
		}
		post(func() { now.Idle, now.Connections = true, 0 })
	})
}

func (s *Sidecar) closeListeners(ctx context.Context, admin configdump.Admin, private []uint16) (warning, err error) {
	for began := time.Now(); ; {
		var load configdump.Load
		if load, err = loadOf(ctx, admin); err == nil && !load.Listening {
			return nil, errNeverListened
		}
		if err == nil {
			quick, cancel := context.WithTimeout(ctx, askTimeout)
			err = admin.AskCallersToReconnect(quick)
			cancel()
		}
		if err == nil && backoff.Sleep(ctx, reconnectTime) {
			if warning, err = s.slot.Handover.Close(ctx, private, admin.CloseListeners); err == nil {
				return warning, nil
			}
		}
		if time.Since(began) > closePatience || !backoff.Sleep(ctx, reconnectTime) {
			return warning, cmp.Or(err, ctx.Err())
		}
	}
}

var errNeverListened = errors.New("the sidecar has not begun to listen")

// awaitIdle believes a count only if Envoy has made it since the listeners closed.
func awaitIdle(ctx context.Context, admin configdump.Admin, report func(connections int)) {
	firstUptime, last := -1, -1
	for range backoff.Every(ctx, countInterval) {
		load, err := loadOf(ctx, admin)
		if err == nil && firstUptime < 0 {
			firstUptime = load.Uptime
		}
		switch {
		case err != nil, load.Uptime == firstUptime:
		case load.Connections == 0:
			return
		case load.Connections != last:
			last = load.Connections
			report(last)
		}
	}
}

func loadOf(ctx context.Context, admin configdump.Admin) (configdump.Load, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return admin.Load(ctx)
}

// Quit has Envoy close the connections that it still has, and then ends the process. A killed Envoy's
// connections stay open until the kernel has freed its memory, so callers would send requests that nobody answers.
func (s *Sidecar) Quit(deployment *state.Deployment) {
	admin := s.Admin(deployment)
	s.Rest()
	s.slot.Tasks.Keep(processTask, fmt.Sprint("quit", s.number), func(ctx context.Context, post task.Post) {
		patient, cancel := context.WithTimeout(ctx, quitPatience)
		defer cancel()
		if admin.Quit(patient) == nil {
			_ = s.slot.Runner.AwaitEnd(patient)
		}
		s.end(ctx, post)
	})
}

// End kills the process, with whatever connections it has.
func (s *Sidecar) End() {
	s.Rest()
	s.slot.Tasks.Keep(processTask, fmt.Sprint("end", s.number), s.end)
}

func (s *Sidecar) end(ctx context.Context, post task.Post) {
	task.Retry(ctx, 5*time.Second, func() error { return s.slot.Runner.End(ctx) })
	post(func() { s.state.Ended = true })
}

// WatchPolicy follows the digest of the inbound policy, or with a nil deployment stops that.
func (s *Sidecar) WatchPolicy(deployment *state.Deployment) {
	if deployment == nil {
		s.slot.Tasks.End(policyTask)
		s.state.Policy = ""
		return
	}
	admin := s.Admin(deployment)
	s.slot.Tasks.Keep(policyTask, fmt.Sprint(s.number, s.state.Process.PID), func(ctx context.Context, post task.Post) {
		admin.WatchPolicy(ctx, func(digest string) { post(func() { s.state.Policy = digest }) })
	})
}
