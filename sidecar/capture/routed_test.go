package capture_test

import (
	"slices"
	"testing"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/sidecar/capture"
)

func TestFollow(t *testing.T) {
	var full []uint16
	for port := range uint16(1024) {
		full = append(full, 1+port)
	}
	for name, c := range map[string]struct {
		last  []uint16
		group *onboardingv1.Capture
		own   capture.Settings
		want  []uint16
	}{
		"a new Service":          {last: []uint16{90}, group: &onboardingv1.Capture{RoutedPorts: []uint32{90, 80}}, want: []uint16{80, 90}},
		"a deleted Service":      {last: []uint16{90}, want: []uint16{90}},
		"the group's own list":   {last: []uint16{90}, group: &onboardingv1.Capture{RoutedPorts: []uint32{80}, OnlyInboundPorts: true}},
		"the group's exclusions": {last: []uint16{90}, group: &onboardingv1.Capture{RoutedPorts: []uint32{80}, ExcludeInboundPorts: []uint32{80, 90}}},
		"the host's exclusions":  {last: []uint16{80, 90}, own: capture.Settings{ExcludeInboundPorts: []uint16{90}}, want: []uint16{80}},
		"the limit":              {last: full, group: &onboardingv1.Capture{RoutedPorts: []uint32{8080}}, want: append(slices.Clone(full[:1023]), 8080)},
	} {
		if got := capture.Follow(c.last, c.group, c.own); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestRoutedPortsAreCapturedOrNamed(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	group := &onboardingv1.Capture{InboundPorts: []uint32{80}, RoutedPorts: []uint32{22, 80, 8080, 9090, 15020}, ExcludeInboundPorts: []uint32{9090}}
	keep := func(routed []uint16) *keeper {
		rules, err := capture.NewRules(group, capture.Host{ProxyUID: proxyUID, ProxyPorts: []uint16{15020}, Routed: routed})
		programs.Check(t, err)
		return n.keep(rules)
	}
	k := keep(nil)
	k.await("routes to ports [8080], which are not captured", true)
	k.await(onboardingv1.DefaultsAnnotation, true)
	n.expect(n.world, 0, "10.0.0.2:8080", "application")
	k.stop()

	k = keep(capture.Follow(nil, group, capture.Settings{}))
	k.await("routes to ports", false)
	for address, want := range map[string]string{"10.0.0.2:8080": "inbound", "10.0.0.2:22": "application", "10.0.0.2:9090": "application"} {
		n.expect(n.world, 0, address, want)
	}
	if got := k.status.Load().Inbound.Ports; !slices.Equal(got, []uint16{80, 8080}) {
		t.Errorf("the status has the ports %v", got)
	}
	k.stop()

	group.RoutedPorts = []uint32{8080}
	k = keep([]uint16{22, 8080})
	k.await("SSH", false)
	k.stop()

	group.OnlyInboundPorts = true
	keep(nil).await("includeInboundPorts", true)
}
