package lab

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/sidecar/versions"
)

// unpack puts the lab's sidecar in a new state directory, as links to one copy.
func (m *Mesh) unpack(stateDir string) {
	m.t.Helper()
	shared := filepath.Join(m.Group.Dir, "versions")
	m.Check(m.unpackOnce(m.t.Context(), shared))
	m.Check(os.Mkdir(stateDir, 0o755))
	m.Check(os.Chmod(stateDir, 0o755))
	_, err := programs.Output(exec.CommandContext(m.t.Context(), "cp", "--archive", "--link", shared, state.Dir(stateDir).Versions()))
	m.Check(err)
}

func (l *Lab) unpackOnce(ctx context.Context, dir string) error {
	l.unpacking.Lock()
	defer l.unpacking.Unlock()
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	content, err := os.ReadFile(l.Sidecar)
	if err != nil {
		return err
	}
	digest := sha256.Sum256(content)
	pkg := &onboardingv1.Package{Version: cluster.IstioVersion, Sha256: hex.EncodeToString(digest[:]), Size: int64(len(content))}
	_, err = versions.NewStore(dir).Install(context.WithoutCancel(ctx), pkg, func(context.Context, int64) (io.ReadCloser, error) { return os.Open(l.Sidecar) })
	return err
}
