//go:build long

package e2e

import (
	"fmt"
	"testing"
)

func TestLongHostThatSaysServingAnswersTheMeshAndRefusesPlaintext(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed+2), func(t *testing.T) { checkSetUps(t, drawSetUps(seed+2, 16)...) })
	}
}
