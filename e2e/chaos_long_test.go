//go:build long

package e2e

import (
	"fmt"
	"testing"

	"mesh.internal/onboarding/lab/chaos"
	"mesh.internal/onboarding/lab/programs"
)

func TestLongFaultsRolloutsAndEditsFailNoRequest(t *testing.T) {
	programs.NeedRoot(t, "make a network namespace")
	t.Parallel()
	checkout, err := programs.Checkout()
	programs.Check(t, err)
	t.Log(runIn(t, checkout, fmt.Sprintf("make chaos ARGS='-faults %d'", len(chaos.Options{Changes: true}.Kinds()))))
}
