// Package programs finds the programs that the lab, the tests and the Makefile
// run. What is missing is fetched or built on first use, into a cache outside
// the checkout.
package programs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
)

// ErrMissing marks a program that is not installed and that the lab cannot get.
var ErrMissing = errors.New("not installed")

// ErrUnsupported marks a machine or an account that cannot run a part of the lab.
var ErrUnsupported = errors.New("cannot run here")

// IsUnavailable reports whether an error says only that this machine lacks something.
func IsUnavailable(err error) bool {
	return errors.Is(err, ErrMissing) || errors.Is(err, ErrUnsupported)
}

// Find returns the path of a program. The setting ONBOARDING_LAB_<NAME>, such
// as ONBOARDING_LAB_PILOT_AGENT, overrides the search.
func Find(ctx context.Context, name string) (string, error) {
	if path := os.Getenv(setting(name)); path != "" {
		found, err := exec.LookPath(path)
		if err != nil {
			return "", fmt.Errorf("cannot use %s: %w", setting(name), err)
		}
		return filepath.Abs(found)
	}
	if tool, ok := pinnedTool(name); ok {
		return tool.find(ctx)
	}
	if name == "envoy" {
		return findEnvoy(ctx)
	}
	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" {
		if path, err := exec.LookPath(filepath.Join(assets, name)); err == nil {
			return path, nil
		}
	}
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	if spec, ok := condaPackage(name); ok {
		return fetch(ctx, name, spec)
	}
	return "", fmt.Errorf("%s is %w; put it on PATH or set %s", name, ErrMissing, setting(name))
}

// Overridden reports whether a setting names the program.
func Overridden(name string) bool { return os.Getenv(setting(name)) != "" }

func setting(name string) string {
	return "ONBOARDING_LAB_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

// Checkout returns the root of the source tree that holds the working directory.
func Checkout() (string, error) {
	start, err := os.Getwd()
	if err != nil {
		return "", fmt.Errorf("cannot find the checkout: %w", err)
	}
	for dir := start; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if exists(filepath.Join(dir, "tools", "istio", "go.mod")) {
			return dir, nil
		}
	}
	return "", fmt.Errorf("cannot find the checkout above %s; run this from inside it", start)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// OutputWhileAlive is Output for a command that is killed if this process is.
func OutputWhileAlive(cmd *exec.Cmd) (string, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	// Pdeathsig follows the thread that started the command.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return Output(cmd)
}

// Output runs a command and returns its standard output, trimmed. A failure
// carries what the command wrote to standard error.
func Output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", filepath.Base(cmd.Path), strings.Join(cmd.Args[1:], " "), err, strings.TrimSpace(stderr.String()))
	}
	return strings.TrimSpace(string(out)), err
}
