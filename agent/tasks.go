package agent

import (
	"context"
	"sync"
	"time"
)

// post runs a function on the session's loop, unless its task has been replaced by then.
type post func(func())

// tasks runs a session's I/O. Only the loop calls its methods, and only what
// tasks post touches the session, so nothing needs a lock.
type tasks struct {
	ctx     context.Context
	cancel  context.CancelFunc
	posted  chan func()
	running map[string]*task
	all     sync.WaitGroup
}

type task struct {
	key    string
	cancel context.CancelFunc
	done   chan struct{}
}

func newTasks() *tasks {
	ctx, cancel := context.WithCancel(context.Background())
	return &tasks{ctx: ctx, cancel: cancel, posted: make(chan func(), 16), running: map[string]*task{}}
}

// keep makes sure that the task of a name has been started for a key, which
// stands for its inputs. It starts only after the task that it replaces has returned.
func (t *tasks) keep(name, key string, run func(context.Context, post)) {
	old := t.running[name]
	if old != nil && old.key == key {
		return
	}
	t.end(name)
	ctx, cancel := context.WithCancel(t.ctx)
	next := &task{key: key, cancel: cancel, done: make(chan struct{})}
	t.running[name] = next
	t.all.Go(func() {
		defer close(next.done)
		if old != nil {
			<-old.done
		}
		if ctx.Err() == nil {
			run(ctx, func(apply func()) { t.post(ctx, apply) })
		}
	})
}

func (t *tasks) post(ctx context.Context, apply func()) {
	select {
	case <-ctx.Done():
	case t.posted <- func() {
		if ctx.Err() == nil {
			apply()
		}
	}:
	}
}

// end cancels tasks without waiting for them.
func (t *tasks) end(names ...string) {
	for _, name := range names {
		if running := t.running[name]; running != nil {
			running.cancel()
			running.key = "\x00ended"
		}
	}
}

// await cancels a task that is quick to return, and waits until it has.
func (t *tasks) await(name string) {
	if t.end(name); t.running[name] != nil {
		<-t.running[name].done
	}
}

func (t *tasks) close() {
	t.cancel()
	t.all.Wait()
}

// retry calls try until it succeeds or ctx ends, with pauses that double up to a limit.
func retry(ctx context.Context, limit time.Duration, try func() error) {
	for pause := 250 * time.Millisecond; try() != nil && sleep(ctx, pause); {
		pause = min(2*pause, limit)
	}
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
