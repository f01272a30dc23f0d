package versions

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"mesh.internal/onboarding/api/deb"
	"mesh.internal/onboarding/sidecar/account"
)

const versionTimeout = 30 * time.Second

// ErrNotInstalled means that no istio-sidecar package is installed.
var ErrNotInstalled = errors.New("no istio-sidecar package is installed")

// Installed returns the sidecar that a package manager put under root. Where
// dpkg does not know its version, it asks pilot-agent, without privileges.
func Installed(ctx context.Context, root string) (Sidecar, error) {
	sidecar := Sidecar{
		PilotAgent:        filepath.Join(root, deb.PilotAgent),
		Envoy:             filepath.Join(root, deb.Envoy),
		BootstrapTemplate: filepath.Join(root, deb.BootstrapTemplate),
	}
	err := sidecar.check()
	if errors.Is(err, fs.ErrNotExist) {
		return Sidecar{}, fmt.Errorf("%w: %w", ErrNotInstalled, err)
	}
	if err != nil {
		return Sidecar{}, fmt.Errorf("cannot use the installed sidecar: %w", err)
	}
	sidecar.Version = recordedVersion(root)
	if sidecar.Version != "" {
		return sidecar, nil
	}
	if sidecar.Version, err = reportedVersion(ctx, sidecar.PilotAgent); err != nil {
		return Sidecar{}, fmt.Errorf("cannot learn the version of %s: %w; reinstall istio-sidecar", sidecar.PilotAgent, err)
	}
	return sidecar, nil
}

// recordedVersion is empty if dpkg has no readable record of the package.
func recordedVersion(root string) string {
	status, err := os.Open(filepath.Join(root, "var/lib/dpkg/status"))
	if err != nil {
		return ""
	}
	defer status.Close()
	control, _ := deb.FindControl(status, func(c deb.Control) bool {
		return c.Package == deb.SidecarPackage && strings.HasSuffix(c.Status, " installed")
	})
	return control.Version
}

func reportedVersion(ctx context.Context, pilotAgent string) (string, error) {
	as, err := account.Lookup(account.Sidecar)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, versionTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, pilotAgent, "version", "--output", "json")
	cmd.Dir, cmd.Env, cmd.WaitDelay = "/", []string{}, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: as.Credential()}
	out, err := cmd.Output()
	if err != nil {
		return "", err
	}
	var report struct {
		ClientVersion struct {
			Version string `json:"version"`
		} `json:"clientVersion"`
	}
	if json.Unmarshal(out, &report) != nil || !deb.ValidVersion(report.ClientVersion.Version) {
		return "", fmt.Errorf("it printed %.80q", out)
	}
	return report.ClientVersion.Version, nil
}
