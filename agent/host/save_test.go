package host

import (
	"testing"

	"mesh.internal/onboarding/agent/state"
)

func TestWhatIsWorthAWrite(t *testing.T) {
	running := state.Sidecars{Active: &state.Deployment{}}
	tokens := map[string]state.Token{"web": {Value: "token"}}
	for name, c := range map[string]struct {
		now, saved state.Boot
		want       bool
	}{
		"a token before any sidecar":    {now: state.Boot{Tokens: tokens}},
		"a token for a sidecar":         {now: state.Boot{Sidecars: running, Tokens: tokens}, saved: state.Boot{Sidecars: running}, want: true},
		"an offer that needs a restart": {now: state.Boot{Sidecars: running, Offered: "next"}, saved: state.Boot{Sidecars: running}, want: true},
		"nothing new":                   {now: state.Boot{Sidecars: running}, saved: state.Boot{Sidecars: running}},
	} {
		if got := worthSaving(c.now, c.saved); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
