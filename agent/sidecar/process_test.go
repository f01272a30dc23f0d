package sidecar

import (
	"slices"
	"strings"
	"testing"

	"mesh.internal/onboarding/sidecar/bootfiles"
	"mesh.internal/onboarding/sidecar/output"
	"mesh.internal/onboarding/sidecar/runner"
)

func TestExitIsRememberedWithItsRealCause(t *testing.T) {
	const words = "Envoy exited with error: signal: killed"
	exit := runner.Process{Failure: &runner.Exit{Status: "exited with status 0", Output: output.Lines{{Level: "error", Text: words}}}}
	s := New(Slot{}, 0, false)
	for pid, c := range []struct{ killedFor, want string }{{"", words}, {"Envoy does not answer", "restarted the sidecar: Envoy does not answer"}, {"", words}} {
		s.observe(runner.Process{PID: pid + 1})
		s.state.Readiness = &bootfiles.Readiness{Ready: true}
		s.killedFor += c.killedFor
		s.observe(exit)
		s.observe(runner.Process{PID: pid + 2})
		now := s.State()
		if !strings.HasSuffix(now.LastExit.Reason, c.want) || !slices.Equal(now.LastExit.Output, []string{words}) || now.Crashes != pid+1 || now.Readiness != nil {
			t.Errorf("after exit %d the state is %+v, with %+v", pid+1, now, now.LastExit)
		}
	}
}
