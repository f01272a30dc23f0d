package replica

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestEndOfATermLeavesTheNextOneAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(nil, "", "plane", time.Hour, slog.New(slog.DiscardHandler))
		r.observe(time.Now(), nil)
		var calls atomic.Int32
		slowListener := make(chan struct{})
		r.OnElected(func() {
			if calls.Add(1) == 1 {
				<-slowListener
			}
		})
		first, endFirst := context.WithCancel(t.Context())
		go r.lead(first)
		synctest.Wait()
		endFirst()
		if r.Leading() {
			t.Error("the replica still leads after its term")
		}
		go r.lead(t.Context())
		synctest.Wait()
		close(slowListener)
		synctest.Wait()
		if !r.Leading() {
			t.Error("the replica holds the Lease and does not lead")
		}
	})
}
