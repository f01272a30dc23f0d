package workload

import (
	"net/netip"
	"testing"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/task"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/bootfiles"
	"mesh.internal/onboarding/sidecar/runner"
)

func TestServiceEntriesAreMatchedByMadeUpAddressesOnlyWhereTheHostsFileHasThem(t *testing.T) {
	for name, c := range map[string]struct {
		joined, group uint32
		dnsCapture    bool
		settings      config.Agent
		want          bool
	}{
		"a new host":                      {joined: 2},
		"a host of the first release":     {want: true},
		"one whose group has opted in":    {group: 2},
		"pods capture DNS":                {joined: 2, dnsCapture: true, settings: config.Agent{DNS: config.DNS{Enabled: true}}, want: true},
		"and the host keeps no names":     {joined: 2, dnsCapture: true},
		"and some accounts go round":      {joined: 2, dnsCapture: true, settings: config.Agent{DNS: config.DNS{Enabled: true}, Capture: config.Capture{IncludeUsers: []string{"app"}}}},
		"and their range goes round":      {joined: 2, dnsCapture: true, settings: config.Agent{DNS: config.DNS{Enabled: true}, Capture: config.Capture{ExcludeOutboundRanges: []netip.Prefix{netip.MustParsePrefix("240.0.0.0/4")}}}},
		"the host's owner lists a domain": {joined: 2, settings: config.Agent{DNS: config.DNS{Enabled: true, ExtraDomains: []string{"db.test"}}}, want: true},
	} {
		w := New(task.NewLoop(), Options{Runners: make([]runner.Runner, bootfiles.Slots), Settings: c.settings}, Stored{})
		w.host.JoinedDefaults, w.offer.config = c.joined, &onboardingv1.BootConfig{
			Capture:    &onboardingv1.Capture{OutboundRanges: []string{"0.0.0.0/0"}},
			DnsCapture: c.dnsCapture, Sidecar: &onboardingv1.Sidecar{Mode: onboardingv1.Mode_MODE_TRANSPARENT, Address: "10.0.0.5", Defaults: c.group},
		}
		if got := w.allocates(w.Config()); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
