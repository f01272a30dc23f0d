package workload

import (
	"fmt"
	"testing"

	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/capture"
)

func TestWhichPortsAreCapturedAndClosed(t *testing.T) {
	in := func(mode onboardingv1.Mode) *onboardingv1.BootConfig {
		return &onboardingv1.BootConfig{Sidecar: &onboardingv1.Sidecar{Mode: mode}, Capture: &onboardingv1.Capture{RoutedPorts: []uint32{70}}}
	}
	transparent := in(onboardingv1.Mode_MODE_TRANSPARENT)
	last := state.Ports{Routed: []uint16{90}, Captured: capture.Closure{Ports: []uint16{80, 90}}, Closed: []uint16{80}}
	allButTheFirst := func(ports []uint16) []uint16 { return ports[1:] }
	for name, c := range map[string]struct {
		facts portFacts
		// want is the routed ports, and then the closed ones.
		want string
	}{
		"Envoy has not answered yet":           {portFacts{config: transparent, defaults: 2}, "[70 90] [80]"},
		"the mesh's demands change":            {portFacts{config: transparent, defaults: 2, demanded: allButTheFirst}, "[70 90] [90]"},
		"a port is no longer captured":         {portFacts{config: transparent, defaults: 2, captured: &capture.Closure{Ports: []uint16{90}}}, "[70 90] []"},
		"the first defaults":                   {portFacts{config: transparent, defaults: 1, demanded: allButTheFirst}, "[] []"},
		"an eviction":                          {portFacts{config: transparent, defaults: 2, barred: true}, "[70 90] [80 90]"},
		"an eviction, under the first":         {portFacts{config: transparent, defaults: 1, barred: true}, "[] [80 90]"},
		"an eviction of a stopped host":        {portFacts{defaults: 1, barred: true}, "[90] [80 90]"},
		"an evicted host starts, with no link": {portFacts{defaults: 1}, "[90] [80]"},
		"the owner chooses to fail open":       {portFacts{config: transparent, defaults: 2, barred: true, failOpen: true}, "[70 90] []"},
		"the configuration is broken":          {portFacts{config: transparent, defaults: 1, blocked: true}, "[90] [80]"},
		"an evicted host leaves":               {portFacts{barred: true, blocked: true, left: true}, "[90] []"},
		"explicit mode is on trial":            {portFacts{config: in(onboardingv1.Mode_MODE_EXPLICIT), defaults: 2, onTrial: true}, "[90] []"},
		"the group turns to explicit mode":     {portFacts{config: in(onboardingv1.Mode_MODE_EXPLICIT), defaults: 2, barred: true}, "[] []"},
	} {
		if ports := nextPorts(last, c.facts); fmt.Sprint(ports.Routed, ports.Closed) != c.want {
			t.Errorf("%s: got %+v, want %s", name, ports, c.want)
		}
	}
}
