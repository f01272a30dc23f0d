package compat

import (
	"os/exec"
	"path/filepath"
	"testing"

	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/lab/released"
)

func TestGoAPIIsCompatibleWithTheRelease(t *testing.T) {
	t.Parallel()
	program := programs.Need(t, "apidiff")
	release, err := released.Source(t.Context())
	programs.Check(t, err)
	apidiff := func(dir string, args ...string) string {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir = dir
		out, err := programs.Output(cmd)
		programs.Check(t, err)
		return out
	}
	// -m takes every package below a path, and so also reports one that is gone.
	for _, tree := range []string{"mesh.internal/onboarding/api", "mesh.internal/onboarding/plane/crd"} {
		exported := filepath.Join(t.TempDir(), "released")
		apidiff(release, "-m", "-w", exported, tree)
		// apidiff exits with 0 whatever it finds.
		if changes := apidiff(checkout, "-m", "-incompatible", exported, tree); changes != "" {
			t.Errorf("this breaks the promise that programs which import %s/... at %s still compile:\n%s", tree, released.Commit, changes)
		}
	}
}
