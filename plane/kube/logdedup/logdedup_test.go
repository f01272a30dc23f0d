package logdedup

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
)

func TestOneFailureOfManyHostsHidesNoOther(t *testing.T) {
	var out strings.Builder
	log := slog.New(New(slog.NewTextHandler(&out, nil)))
	hosts, rollouts := log.With("controller", "hosts"), log.With("controller", "rollouts")
	for i := range 100 {
		hosts.Error("Reconciler error", "err", fmt.Errorf("cannot write vm%d: connection refused", i))
	}
	hosts.Error("Reconciler error", "err", "a webhook has denied it")
	rollouts.Error("Reconciler error", "err", "cannot write vm1: connection refused")
	if got := out.String(); strings.Count(got, "\n") != 3 || !strings.Contains(got, "webhook") || !strings.Contains(got, "rollouts") {
		t.Errorf("the log is:\n%s", got)
	}
}
