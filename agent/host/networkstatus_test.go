package host

import (
	"strings"
	"testing"

	"mesh.internal/onboarding/agent/units"
)

// join gives up at the first problem that a restart of the application would not mend.
func TestHeldPortIsNoProblemUntilTheUnitsAreKnown(t *testing.T) {
	for name, c := range map[string]struct {
		units []units.State
		want  string
	}{
		"not looked at yet":    {nil, ""},
		"the unit is outside":  {[]units.State{{Name: "app.service", Known: true, Outside: true}}, "app.service must be restarted, since it still runs outside the workload's network"},
		"the unit is not that": {[]units.State{{Name: "app.service", Known: true}}, "port 8080 is in use"},
	} {
		m := &member{network: networkState{units: c.units}}
		m.network.forwarding.Problem = "port 8080 is in use"
		if got, _, _ := strings.Cut(m.networkProblem(), ";"); got != c.want {
			t.Errorf("%s: the problem is %q, want %q", name, got, c.want)
		}
	}
}
