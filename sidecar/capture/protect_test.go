package capture_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/sidecar/capture"
)

func TestClosedPortsRefuseAndAllElseWorks(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	closure := capture.Closure{Ports: []uint16{22, 80}, ExemptInterfaces: []string{"eth1"}}
	n.keep(rulesFor(t, everything(80, 443), capture.Settings{})).stop()
	n.host.Do(func() { programs.Check(t, closure.Restore(stateDir)) })
	n.expect(n.world, 0, "10.0.0.2:443", "inbound")

	// The listener on the sidecar's port stays, as another account's might.
	expectClosed := func() {
		t.Helper()
		for address, want := range map[string]string{
			"10.0.0.2:80": "refused", "[fd00::2]:80": "refused", "10.0.0.2:443": "application", "10.0.0.2:22": "application", "10.1.0.2:80": "application",
		} {
			n.expect(n.world, 0, address, want)
		}
		n.expect(n.host, appUID, "10.64.0.9:80", "world")
		n.expect(n.host, appUID, "10.0.0.2:80", "application")
	}
	n.host.Do(func() { programs.Check(t, closure.Apply(stateDir)) })
	expectClosed()
	n.host.Shell("nft flush ruleset")
	n.host.Do(func() { programs.Check(t, closure.Restore(stateDir)) })
	expectClosed()
	n.host.Do(func() { programs.Check(t, capture.Remove(stateDir)) })
	n.expect(n.world, 0, "10.0.0.2:80", "application")
}

func TestSecondAgentLeavesTheFirstOnesRules(t *testing.T) {
	t.Parallel()
	const secondDir = "/state/second"
	n := newNetwork(t)
	n.keep(rulesFor(t, everything(80), capture.Settings{})).stop()
	before := n.host.Firewall()
	second, err := capture.NewRules(everything(9090), capture.Host{StateDir: secondDir, ProxyUID: proxyUID})
	programs.Check(t, err)
	n.host.Do(func() {
		programs.Check(t, capture.CheckAlone(stateDir))
		refusals := []error{capture.CheckAlone(secondDir), capture.Closure{Ports: []uint16{9090}}.Apply(secondDir)}
		ctx, cancel := context.WithCancel(t.Context())
		capture.Keep(ctx, second, func(s capture.Status) { refusals = append(refusals, s.Err); cancel() })
		for _, err := range refusals {
			if !strings.Contains(fmt.Sprint(err), "another agent captures here, with the state directory /state/first") {
				t.Errorf("got %v", err)
			}
		}
		programs.Check(t, capture.Remove(secondDir))
	})
	if after := n.host.Firewall(); after != before {
		t.Errorf("the rules are\n%s\nwant\n%s", after, before)
	}

	// An earlier release's tables name no owner.
	n.host.Shell("for family in ip ip6; do nft delete chain $family onboarding-agent owner-/state/first_agent; done")
	n.keep(second)
	n.expect(n.world, 0, "10.0.0.2:9090", "inbound")
}

func TestAdminPortIsClosedToOtherAccounts(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	rules, err := capture.NewRules(everything(80), capture.Host{ProxyUID: proxyUID, GuardedPorts: []uint16{9090}, Settings: capture.Settings{AdminUsers: []string{"1001"}}})
	programs.Check(t, err)
	n.keep(rules)
	for uid, want := range map[int]string{0: "application", proxyUID: "application", 1001: "application", appUID: "refused"} {
		n.expect(n.host, uid, "127.0.0.1:9090", want)
		n.expect(n.host, uid, "[::1]:9090", want)
	}
	n.expect(n.host, appUID, "127.0.0.1:8080", "application")
	n.expect(n.host, appUID, "10.64.0.9:9090", "world")
}

func TestOutboundCaptureOfNamedAccountsOnly(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	n.keep(rulesFor(t, everything(80), capture.Settings{IncludeUsers: []string{"1000", "1001"}, ExcludeUsers: []string{"1001"}}))
	for uid, want := range map[int]string{appUID: "outbound", 0: "world", 1001: "world", 1002: "world"} {
		n.expect(n.host, uid, "10.64.0.9:443", want)
	}
	n.expect(n.world, 0, "10.0.0.2:80", "inbound")
	_, err := capture.NewRules(nil, capture.Host{Settings: capture.Settings{IncludeUsers: []string{"no such user"}}})
	if !strings.Contains(fmt.Sprint(err), `capture.includeUsers names "no such user"`) {
		t.Errorf("got %v", err)
	}
}
