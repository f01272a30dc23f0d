package updater

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"

	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/sidecar/systemd"
)

const (
	// installTimeout ends a package script that hangs, which would otherwise hold the package manager's lock for ever.
	installTimeout = 10 * time.Minute
	statusTimeout  = 5 * time.Second
	maxOutput      = 500
)

// Host is the Machine that the updater runs on.
type Host struct{ Agent control.Client }

// Install implements Machine.
func (Host) Install(ctx context.Context, path string) error {
	// A shutdown lets the package manager finish.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), installTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "dpkg", "--force-confold", "--install", path)
	if formatOf(path) == "rpm" {
		// Unlike dpkg, rpm syncs no file unless it is told to, and a power cut could leave an empty agent.
		cmd = exec.CommandContext(ctx, "rpm", "--define", "_flush_io 1", "--upgrade", "--oldpackage", "--replacepkgs", path)
	}
	cmd.Env, cmd.WaitDelay = append(os.Environ(), "LC_ALL=C", "ONBOARDING_UPDATER=1"), time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	output, err := cmd.CombinedOutput()
	if err != nil {
		end := strings.Join(strings.Fields(string(output[max(0, len(output)-maxOutput):])), " ")
		return fmt.Errorf("%s failed (%w): %s", cmd.Args[0], err, strings.ToValidUTF8(end, ""))
	}
	return nil
}

// RestartAgent implements Machine. An agent that its owner has stopped stays stopped.
func (Host) RestartAgent(ctx context.Context) error {
	return systemd.Call(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		if err := conn.ResetFailedUnitContext(ctx, systemd.AgentUnit); err != nil {
			return err
		}
		_, err := conn.TryRestartUnitContext(ctx, systemd.AgentUnit, "replace", nil)
		return err
	})
}

// KillAgent implements Machine.
func (Host) KillAgent(ctx context.Context) error {
	return systemd.Call(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		// This fails if the agent is between two crashes, and its next start then runs the installed one anyway.
		_ = conn.KillUnitWithTarget(ctx, systemd.AgentUnit, dbus.Main, int32(syscall.SIGKILL))
		return nil
	})
}

// Crashed implements Machine. systemd counts only the restarts that it makes by itself.
func (Host) Crashed(ctx context.Context) (crashed bool) {
	// Without an answer the agent's own status decides.
	_ = systemd.Call(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		restarts, err := conn.GetServicePropertyContext(ctx, systemd.AgentUnit, "NRestarts")
		crashed = err == nil && restarts.Value.Value() != uint32(0)
		return err
	})
	return crashed
}

// Status implements Machine.
func (h Host) Status(ctx context.Context) (control.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	return h.Agent.Status(ctx)
}
