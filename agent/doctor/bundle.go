package doctor

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"time"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/sidecar/systemd"
)

// WriteBundle writes a .tar.gz for whoever helps. It takes nothing from the
// state directory or the environment, which is where the secrets are.
func (r Report) WriteBundle(ctx context.Context, out io.Writer) error {
	report, reportErr := json.MarshalIndent(r, "", "  ")
	status, statusErr := json.MarshalIndent(r.status, "", "  ")
	settings, settingsErr := withoutPluginArguments(r.setup.Settings).YAML()
	release, _ := os.ReadFile("/etc/os-release")
	kernel, _ := os.ReadFile("/proc/version")
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	journal, _ := exec.CommandContext(ctx, "journalctl", "--no-pager", "--lines=2000", "--output=short-iso-precise",
		"--unit="+systemd.AgentUnit, "--unit="+systemd.SidecarUnit).Output()
	// A daemon that was given flags or variables of its own may differ.
	settings = append([]byte("# As read with doctor's own flags and environment.\n"), settings...)

	compressed := gzip.NewWriter(out)
	archive := tar.NewWriter(compressed)
	errs := []error{reportErr, statusErr, settingsErr}
	for _, file := range []struct {
		name string
		data []byte
	}{{"doctor.json", report}, {"status.json", status}, {"config.yaml", settings}, {"system.txt", append(kernel, release...)}, {"journal.txt", journal}} {
		err := archive.WriteHeader(&tar.Header{Name: "onboarding-support/" + file.name, Mode: 0o600, Size: int64(len(file.data)), ModTime: time.Now()})
		if err == nil {
			_, err = archive.Write(file.data)
		}
		errs = append(errs, err)
	}
	return errors.Join(append(errs, archive.Close(), compressed.Close())...)
}

// withoutPluginArguments changes settings that are not used again. People do pass passwords that way.
func withoutPluginArguments(settings config.Config) config.Config {
	if custom := settings.Agent.Host.Custom; custom != nil {
		plugins := []*config.Plugin{custom.HostInfo.Plugin}
		for _, credential := range custom.Credentials {
			plugins = append(plugins, credential.Plugin)
		}
		for _, plugin := range plugins {
			if plugin != nil {
				plugin.Args = nil
			}
		}
	}
	return settings
}
