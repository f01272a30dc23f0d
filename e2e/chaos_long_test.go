//go:build long

package e2e

import (
	"testing"

	"mesh.internal/onboarding/lab/chaos"
	"mesh.internal/onboarding/lab/cluster"
)

// Hosts that are silent for this long are withdrawn by design, so calls to them may fail. Their own calls may not.
func TestLongFaultsRestartNoSidecarAndLeaveTheRecordsRight(t *testing.T) {
	m := newPrivateMesh(t, cluster.IstiodOptions{})
	result := chaos.Run(t, m, chaos.Options{Seed: 1, Faults: len(chaos.Kinds())})
	t.Log(result)
	m.Check(result.Outbound.Clean())
}
