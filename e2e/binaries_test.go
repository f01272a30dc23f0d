package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/booted"
	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/sidecardeb"
)

// buildBinaries is lab.Build with a smaller sidecar package, in which "envoy" is a script that runs
// the real one from dir. Envoy is three quarters of the whole package, and under the race detector
// one download of that takes half a minute of CPU. The demo and the tests with pods use the whole one.
func buildBinaries(ctx context.Context, dir string) (lab.Binaries, error) {
	built, err := lab.Build(ctx)
	if err != nil {
		return built, err
	}
	contents, err := sidecardeb.Standard(ctx, cluster.IstioVersion)
	if err != nil {
		return built, err
	}
	// The sidecar's account may not be able to read the lab's cache.
	program, err := os.ReadFile(contents.Envoy)
	envoy := filepath.Join(dir, "envoy")
	contents.Envoy = filepath.Join(dir, "envoy.sh")
	script := fmt.Appendf(nil, "#!/bin/sh\n[ -e '%s' ] || exec %s/envoy \"$@\"\nexec '%[1]s' \"$@\"\n", envoy, booted.Shared)
	if err := errors.Join(err, os.WriteFile(envoy, program, 0o755), os.WriteFile(contents.Envoy, script, 0o755)); err != nil {
		return built, err
	}
	small, err := sidecardeb.Build(ctx, contents)
	if err != nil {
		return built, err
	}
	// It names dir, so no later run can use it.
	built.Sidecar = filepath.Join(dir, "sidecar", filepath.Base(small))
	return built, errors.Join(os.CopyFS(filepath.Dir(built.Sidecar), os.DirFS(filepath.Dir(small))), os.RemoveAll(filepath.Dir(small)))
}

// smallEnvoy returns the script of buildBinaries.
func smallEnvoy(m *lab.Mesh) string { return filepath.Join(m.Sidecar, "../../envoy.sh") }
