//go:build long

package e2e

import (
	"testing"

	"mesh.internal/onboarding/lab"
)

func TestLongHundredSwapsOnALoneHostFailNoRequest(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"REDIRECT", "NONE"} {
		for kernel, enter := range map[string][]string{"newer kernel": nil, "older kernel": withoutMigration()} {
			t.Run(mode+" on a "+kernel, func(t *testing.T) {
				l := newLoneHost(t, mode, "3s", lab.HostOptions{Enter: enter})
				l.startLoads(20)
				for range 100 {
					l.swap()
				}
				l.awaitOneSidecar()
				l.expectNoLoss()
			})
		}
	}
}
