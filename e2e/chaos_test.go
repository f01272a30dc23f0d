package e2e

import (
	"testing"

	"mesh.internal/onboarding/lab/chaos"
	"mesh.internal/onboarding/lab/cluster"
)

func TestOneShortFaultOfEachKindFailsNoRequest(t *testing.T) {
	m := newPrivateMesh(t, cluster.IstiodOptions{})
	result := chaos.Run(t, m, chaos.Options{Seed: 1, Faults: len(chaos.Options{}.Kinds()), ShortOnly: true})
	t.Log(result)
	m.Check(result.Clean())
}
