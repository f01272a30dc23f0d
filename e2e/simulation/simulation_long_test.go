//go:build long

package simulation

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
)

// Each part is a process, since rapid takes its seed from a flag, and stops at the first history that fails.
func TestLongHistoriesKeepTheRules(t *testing.T) {
	const parts, histories = 40, 200000
	for part := range parts {
		t.Run(fmt.Sprint(part), func(t *testing.T) {
			t.Parallel()
			cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestHistoriesKeepTheRules$", "-test.v", "-rapid.shrinktime=5s",
				fmt.Sprint("-rapid.seed=", (part+1)<<40), fmt.Sprint("-rapid.checks=", histories/parts))
			// A history's heap is tiny, so at the default the collector would run all the time.
			cmd.Env = append(os.Environ(), "GOGC=800")
			out, err := cmd.CombinedOutput()
			t.Logf("%s", out)
			if err != nil {
				t.Error(err)
			}
		})
	}
}
