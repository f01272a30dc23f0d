// Package task runs the agent's I/O beside its loop. Only the loop starts and
// ends tasks, and a task changes the agent's state only by posting a function
// to the loop, so nothing needs a lock.
package task

import (
	"context"
	"sync"
	"time"

	"mesh.internal/onboarding/backoff"
)

// Post runs a function on the loop, unless its task has been replaced by then.
type Post func(func())

// Loop is what the tasks of all levels share.
type Loop struct {
	ctx    context.Context
	cancel context.CancelFunc
	posted chan func()
	all    sync.WaitGroup
}

// NewLoop returns a loop that has no tasks.
func NewLoop() *Loop {
	ctx, cancel := context.WithCancel(context.Background())
	return &Loop{ctx: ctx, cancel: cancel, posted: make(chan func(), 16)}
}

// Child returns a loop whose tasks post to this one and end with it, but which can also be closed alone.
func (l *Loop) Child() *Loop {
	ctx, cancel := context.WithCancel(l.ctx)
	child := &Loop{ctx: ctx, cancel: cancel, posted: l.posted}
	l.all.Go(func() {
		<-ctx.Done()
		child.all.Wait()
	})
	return child
}

// Posted gives the functions that the loop must run.
func (l *Loop) Posted() <-chan func() { return l.posted }

// Close ends every task, and waits for them.
func (l *Loop) Close() {
	l.cancel()
	l.all.Wait()
}

// Set is the tasks of one owner, by name.
type Set struct {
	loop    *Loop
	running map[string]*task
}

type task struct {
	key    string
	ended  bool
	cancel context.CancelFunc
	done   chan struct{}
}

// NewSet returns a set whose names are its own.
func (l *Loop) NewSet() *Set { return &Set{loop: l, running: map[string]*task{}} }

// Keep makes sure that the task of a name has been started for a key, which
// stands for its inputs. It starts only after the task that it replaces has returned.
func (s *Set) Keep(name, key string, run func(context.Context, Post)) {
	old := s.running[name]
	if old != nil && !old.ended && old.key == key {
		return
	}
	s.End(name)
	ctx, cancel := context.WithCancel(s.loop.ctx)
	next := &task{key: key, cancel: cancel, done: make(chan struct{})}
	s.running[name] = next
	s.loop.all.Go(func() {
		defer close(next.done)
		if old != nil {
			<-old.done
		}
		if ctx.Err() == nil {
			run(ctx, func(apply func()) { s.loop.post(ctx, apply) })
		}
	})
}

func (l *Loop) post(ctx context.Context, apply func()) {
	select {
	case <-ctx.Done():
	case l.posted <- func() {
		if ctx.Err() == nil {
			apply()
		}
	}:
	}
}

// End cancels tasks without waiting for them.
func (s *Set) End(names ...string) {
	for _, name := range names {
		if running := s.running[name]; running != nil {
			running.cancel()
			running.ended = true
		}
	}
}

// Await cancels a task that is quick to return, and waits until it has.
func (s *Set) Await(name string) {
	s.End(name)
	if s.running[name] != nil {
		<-s.running[name].done
	}
}

// Retry calls try until it succeeds or ctx ends, with pauses that double up to a limit.
func Retry(ctx context.Context, limit time.Duration, try func() error) {
	for retries := 0; ; retries++ {
		err := try()
		if err == nil || !backoff.Sleep(ctx, backoff.Delay(retries, 250*time.Millisecond, limit)) {
			return
		}
	}
}
