package service

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/coreos/go-systemd/v22/util"
	"github.com/google/renameio/v2"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/sidecar/systemd"
)

const (
	proxyFile     = "/etc/onboarding-agent/proxy.env"
	installerFile = "/etc/onboarding-agent/fetch-installer.sh"
)

// Installed reports whether the host runs systemd and has the agent's unit.
func Installed() bool {
	return util.IsRunningSystemd() && systemctl(context.Background(), "cat") == nil
}

// Configure saves a join token, if there is one, and this process's proxy
// variables. It then has the service run with them, now and at every boot.
func Configure(ctx context.Context, token string) error {
	proxies, err := proxyEnvironment(os.LookupEnv)
	if err == nil {
		err = errors.Join(save(config.DefaultJoinTokenFile, token, 0o600), save(proxyFile, proxies, 0o600))
	}
	if err == nil {
		err = systemctl(ctx, "enable")
	}
	if err != nil {
		return err
	}
	return systemctl(ctx, "restart")
}

// Declare saves the files of one of several workloads. The token may be empty.
func Declare(name string, settings config.WorkloadConfig, token string) error {
	files := config.Sources{}.WorkloadFiles(name)
	text, err := settings.YAML()
	// The token is first, since the other file is what makes the workload.
	if err == nil {
		err = save(files.Token, token, 0o600)
	}
	if err == nil {
		err = save(files.Settings[0], strings.TrimSpace(string(text)), 0o644)
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(files.Settings[1])
}

// Undeclare deletes those files.
func Undeclare(name string) error {
	files := config.Sources{}.WorkloadFiles(name)
	return errors.Join(os.RemoveAll(files.Settings[0]), os.RemoveAll(files.Settings[1]), os.RemoveAll(files.Token))
}

// save leaves a file as it is if there is no text for it.
func save(path, text string, mode fs.FileMode) error {
	if text == "" {
		return nil
	}
	err := os.MkdirAll(filepath.Dir(path), 0o755)
	if err == nil {
		err = renameio.WriteFile(path, []byte(text+"\n"), mode, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(mode))
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}

// RestartUnits restarts an application's units that are running, for somebody who has asked for that.
func RestartUnits(ctx context.Context, units []string) error {
	return run(ctx, append([]string{"try-restart"}, units...))
}

// proxyEnvironment returns the proxy variables as systemd's EnvironmentFile reads them.
func proxyEnvironment(lookup func(string) (string, bool)) (string, error) {
	var lines []string
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "`", "\\`", `$`, `\$`)
	for _, name := range []string{"HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"} {
		if value, _ := lookup(name); strings.ContainsFunc(value, unicode.IsControl) {
			return "", fmt.Errorf("%s holds a control character; correct it", name)
		} else if value != "" {
			lines = append(lines, name+`="`+quote.Replace(value)+`"`)
		}
	}
	return strings.Join(lines, "\n"), nil
}

// Start has the service run, now and at every boot.
func Start(ctx context.Context) error { return systemctl(ctx, "enable", "--now") }

// Disable stops the service for good.
func Disable(ctx context.Context) error { return systemctl(ctx, "disable", "--now") }

// Unconfigure deletes the files that tie the host to a plane.
func Unconfigure() error {
	var errs []error
	for _, path := range []string{config.DefaultJoinTokenFile, config.DefaultOnboardingFile,
		config.DefaultRootCertsFile, config.DefaultWorkloadsDir, proxyFile, installerFile} {
		errs = append(errs, os.RemoveAll(path))
	}
	return errors.Join(errs...)
}

// systemctl is used in place of the socket because it also reloads and waits as an administrator expects.
func systemctl(ctx context.Context, args ...string) error {
	return run(ctx, append(args, systemd.AgentUnit))
}

func run(ctx context.Context, args []string) error {
	if out, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("`systemctl %s` failed: %w: %s", strings.Join(args, " "), err, bytes.TrimSpace(out))
	}
	return nil
}
