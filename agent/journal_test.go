package agent

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/control"
)

func TestJournalLogsEachChangeOnce(t *testing.T) {
	status := func(state check.State, verdict string) control.Status {
		return control.Status{Verdict: verdict, Checks: check.List{{Name: check.Probe, State: state, Message: verdict}}}
	}
	serving, failing := status(check.OK, "Serving"), status(check.Broken, "the probe fails")
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log, j := slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug})), new(journal)
		expect := func(message string, want int) {
			t.Helper()
			if got := strings.Count(out.String(), message); got != want {
				t.Errorf("%q was logged %d times, want %d:\n%s", message, got, want, &out)
			}
		}
		for _, now := range []control.Status{serving, serving, failing, failing, serving, failing} {
			j.note(log, now)
		}
		expect("a check has changed", 4)
		expect("the host does not serve", 1)

		time.Sleep(2 * repeatInterval)
		j.note(log, serving)
		j.note(log, failing)
		expect("the host does not serve", 2)
	})
}
