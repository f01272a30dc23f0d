package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/lab/released"
)

func TestProtocolIsCompatibleWithTheRelease(t *testing.T) {
	t.Parallel()
	// WIRE_JSON, the choice of api/buf.yaml, lets a call or a message be deleted. PACKAGE does not.
	const rules = `{"version": "v2", "breaking": {"use": ["WIRE_JSON", "PACKAGE"]}}`
	buf := programs.Need(t, "buf")
	release, err := released.Source(t.Context())
	programs.Check(t, err)
	cmd := exec.CommandContext(t.Context(), buf, "breaking", filepath.Join(checkout, "api"), "--against", filepath.Join(release, "api"), "--config", rules)
	cmd.Env = append(os.Environ(), "BUF_CACHE_DIR="+t.TempDir())
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("this breaks the promise that the wire protocol of %s keeps working (buf breaking: %v):\n%s", released.Commit, err, out)
	}
}
