package doctor

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"time"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/redact"
	"mesh.internal/onboarding/sidecar/systemd"
)

// maxDump is how much of Envoy's configuration is held in memory, since an archive needs its size first.
const maxDump = 16 << 20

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
	// The agent's log tells of every workload, and one workload's bundle may go to its team.
	units := []string{"--unit=" + systemd.SidecarUnitOf(r.setup.Name)}
	if r.setup.Name == "" {
		units = append(units, "--unit=onboarding-*.service")
	}
	journal, _ := exec.CommandContext(ctx, "journalctl", append(units, "--no-pager", "--lines=2000", "--output=short-iso-precise")...).Output()
	// A daemon that was given flags or variables of its own may differ.
	settings = append([]byte("# As read with doctor's own flags and environment.\n"), settings...)

	compressed := gzip.NewWriter(out)
	archive := tar.NewWriter(compressed)
	errs := []error{reportErr, statusErr, settingsErr}
	for _, file := range []struct {
		name string
		data []byte
	}{{"doctor.json", report}, {"status.json", status}, {"config.yaml", settings},
		{"system.txt", append(kernel, release...)}, {"journal.txt", journal}, {"envoy-config.json", r.configDump(ctx)}} {
		file.data = redact.New(r.setup.Settings.Agent.Secrets()...).Bytes(file.data)
		err := archive.WriteHeader(&tar.Header{Name: "onboarding-support/" + file.name, Mode: 0o600, Size: int64(len(file.data)), ModTime: time.Now()})
		if err == nil {
			_, err = archive.Write(file.data)
		}
		errs = append(errs, err)
	}
	return errors.Join(append(errs, archive.Close(), compressed.Close())...)
}

// configDump returns Envoy's configuration, or a line that says why not.
func (r Report) configDump(ctx context.Context) []byte {
	var dump []byte
	body, err := r.status.AskEnvoy(ctx, http.MethodGet, "/config_dump")
	if err == nil {
		defer body.Close()
		dump, err = io.ReadAll(io.LimitReader(body, maxDump+1))
	}
	if len(dump) > maxDump {
		err = fmt.Errorf("it is over %d MiB; use `onboarding-plane proxy-config`", maxDump>>20)
	}
	if err != nil {
		dump, _ = json.Marshal(map[string]string{"missing": err.Error()})
	}
	return dump
}

// withoutPluginArguments changes settings that are not used again. People do pass passwords that way.
func withoutPluginArguments(settings config.Config) config.Config {
	for _, plugin := range settings.Agent.Plugins() {
		plugin.Args = nil
	}
	return settings
}
