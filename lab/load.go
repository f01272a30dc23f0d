package lab

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"mesh.internal/onboarding/lab/report"
)

// Caller calls a service from a host.
type Caller struct {
	// Call makes one call.
	Call func() (report.Call, error)

	mesh *Mesh
}

// AwaitServers waits until a run of calls has no failure and is answered by
// exactly these hosts, and returns the last call.
func (c Caller) AwaitServers(hosts ...*Host) report.Call {
	m := c.mesh
	m.t.Helper()
	want := map[string]bool{}
	for _, host := range hosts {
		want[host.Name] = true
	}
	var last report.Call
	m.Eventually(fmt.Sprint("calls to reach exactly ", slices.Sorted(maps.Keys(want))), func() (err error) {
		got := map[string]bool{}
		for range 20 * len(hosts) {
			if last, err = c.Call(); err != nil {
				return err
			}
			got[last.Server] = true
		}
		if !maps.Equal(got, want) {
			return fmt.Errorf("they reach %v", slices.Sorted(maps.Keys(got)))
		}
		return nil
	})
	return last
}

// Load is a steady stream of counted calls.
type Load struct {
	mesh    *Mesh
	stop    context.CancelFunc
	callers sync.WaitGroup

	mu    sync.Mutex
	tally Tally
}

// Tally counts a load's calls.
type Tally struct {
	Calls    int
	ByServer map[string]int
	Failures []error
}

// Count adds a call that ended at some time.
func (t *Tally) Count(at time.Time, call report.Call, err error) {
	t.Calls++
	if err != nil {
		t.Failures = append(t.Failures, fmt.Errorf("at %s: %w", at.Format("15:04:05.000"), err))
		return
	}
	if t.ByServer == nil {
		t.ByServer = map[string]int{}
	}
	t.ByServer[call.Server]++
}

// Clean returns an error unless there were calls, and none failed.
func (t *Tally) Clean() error {
	if t.Calls == 0 {
		return errors.New("the load made no call")
	}
	if len(t.Failures) > 0 {
		return fmt.Errorf("%d of %d calls failed, the first %w", len(t.Failures), t.Calls, t.Failures[0])
	}
	return nil
}

// StartLoad makes up to 100 calls a second until Stop.
func (c Caller) StartLoad() *Load { return c.StartLoadOf(100) }

// StartLoadOf is StartLoad at another rate.
func (c Caller) StartLoadOf(perSecond int) *Load {
	const callers = 2
	m := c.mesh
	ctx, stop := context.WithCancel(m.t.Context())
	l := &Load{mesh: m, stop: stop}
	m.t.Cleanup(func() { l.Stop() })
	for range callers {
		l.callers.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(callers * time.Second / time.Duration(perSecond)) {
				call, err := c.Call()
				l.mu.Lock()
				l.tally.Count(time.Now(), call, err)
				l.mu.Unlock()
			}
		})
	}
	return l
}

// Tally returns the counts so far.
func (l *Load) Tally() Tally {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Tally{Calls: l.tally.Calls, ByServer: maps.Clone(l.tally.ByServer), Failures: slices.Clone(l.tally.Failures)}
}

// AwaitCalls waits until n more calls have been made.
func (l *Load) AwaitCalls(n int) {
	l.mesh.t.Helper()
	want := l.Tally().Calls + n
	l.mesh.Eventually(fmt.Sprint(n, " more calls"), func() error {
		if short := want - l.Tally().Calls; short > 0 {
			return fmt.Errorf("%d are missing", short)
		}
		return nil
	})
}

// Stop lets the calls in flight finish, and returns the counts.
func (l *Load) Stop() Tally {
	l.stop()
	l.callers.Wait()
	return l.Tally()
}

// StopClean is Stop for a load of which no call may have failed.
func (l *Load) StopClean() Tally {
	l.mesh.t.Helper()
	tally := l.Stop()
	if err := tally.Clean(); err != nil {
		l.mesh.t.Errorf("%v", err)
	}
	return tally
}

// Calling returns a Caller that makes its calls with a function.
func (m *Mesh) Calling(call func() (report.Call, error)) Caller { return Caller{Call: call, mesh: m} }
