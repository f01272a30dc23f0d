package host

import (
	"net/netip"
	"testing"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

func TestOwnAddressBehindAGateway(t *testing.T) {
	found := []*onboardingv1.Address{{Ip: "::1"}, {Ip: "203.0.113.7"}, {Ip: "127.0.0.1"}}
	for given, want := range map[string]string{"203.0.113.1": "127.0.0.1", "127.0.0.9": ""} {
		if got := ownBehind(netip.MustParseAddr(given), found); got != want {
			t.Errorf("behind %s is %q, want %q", given, got, want)
		}
	}
}
