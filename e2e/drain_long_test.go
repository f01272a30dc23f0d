//go:build long

package e2e

import (
	"testing"

	"mesh.internal/onboarding/lab"
)

func TestLongSidecarThatNeverEndsItsDrainLeavesNoOutboundRules(t *testing.T) {
	b := newBootedMesh(t)
	b.AddGroup("captured", lab.Transparent)
	host := b.join("draining", "captured")
	host.run("nft list ruleset | grep 15001; kill -STOP " + host.mainPID("onboarding-sidecar") + "; systemctl stop onboarding-agent")
	host.expect("systemctl show --value --property Result onboarding-agent; nft list ruleset | grep 15001 || true; pgrep -l 'pilot|envoy' || true", "success")
}
