package task_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"mesh.internal/onboarding/agent/task"
)

func TestNewKeyReplacesATaskOnceItHasReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loop := task.NewLoop()
		set := loop.NewSet()
		var events []string
		for _, key := range []string{"a", "a", "b"} {
			set.Keep("work", key, func(ctx context.Context, post task.Post) {
				events = append(events, "start "+key)
				post(func() { events = append(events, "post "+key) })
				<-ctx.Done()
				time.Sleep(time.Second)
				events = append(events, "end "+key)
			})
			time.Sleep(time.Minute)
		}
		(<-loop.Posted())()
		(<-loop.Posted())()
		loop.Close()
		if want := []string{"start a", "end a", "start b", "post b", "end b"}; !slices.Equal(events, want) {
			t.Errorf("got %q, want %q", events, want)
		}
	})
}
