package e2e

import (
	"testing"

	"mesh.internal/onboarding/lab/chaos"
	"mesh.internal/onboarding/lab/cluster"
)

func TestOneFaultOfEachKindFailsNoRequest(t *testing.T) {
	m := newPrivateMesh(t, cluster.IstiodOptions{})
	t.Log(chaos.Run(t, m, chaos.Options{Seed: 1, Faults: len(chaos.Kinds())}))
}
