package output_test

import (
	"slices"
	"strings"
	"testing"

	"mesh.internal/onboarding/sidecar/output"
)

func line(level, text string) string {
	return "2026-01-02T03:04:05.000000Z\t" + level + "\t" + text + "\n"
}

func TestOnlyTheLastRunsComplaintsAreKept(t *testing.T) {
	lines := output.Parse(line("error", "an earlier run") + line("info", "FLAG: --concurrency=0") +
		line("info", "Effective config: binaryPath: envoy") + "  API_KEY: secret\n" + line("info", "starting") +
		`[2026-01-02T03:04:05.000Z] "GET /?password=secret"` + "\n" +
		line("critical", "envoy main source/server.cc:1\tout of \x1b[2Jmemory\tthread=7") + line("critical", "#0 a frame") +
		line("error", "Envoy exited with error: signal: aborted"))
	if got, want := lines.Tail(), []string{"out of [2Jmemory", "#0 a frame", "Envoy exited with error: signal: aborted"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := lines.ExitReason(); got != "Envoy exited with error: signal: aborted, after out of [2Jmemory" {
		t.Errorf("the reason is %q", got)
	}
}

func TestOutputIsBounded(t *testing.T) {
	tail := output.Parse(strings.Repeat(strings.Repeat("é", 1000)+"\n", 100)).Tail()
	if len(tail) != 5 || len(tail[0]) > 400 {
		t.Errorf("got %d lines of %d bytes", len(tail), len(tail[0]))
	}
}
