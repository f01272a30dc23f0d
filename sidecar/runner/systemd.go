package runner

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	"github.com/google/renameio/v2"

	"mesh.internal/onboarding/sidecar/systemd"
)

const (
	// launchFile carries the Launch to the unit, so that nothing from the plane is ever parsed by systemd.
	launchFile = "/run/onboarding-agent/sidecar.json"

	unitPoll       = 100 * time.Millisecond
	unitMaxBackoff = 30 * time.Second
	// lastWords is how long the last lines of a sidecar take to reach the journal.
	lastWords = 200 * time.Millisecond
)

// Systemd runs the sidecar as onboarding-sidecar.service. systemd restarts it
// even while the agent is away; when systemd gives up, the agent starts it again
// with backoff.
type Systemd struct{}

// NewSystemd returns the runner for an agent for which systemd.InAgentUnit is true.
func NewSystemd() Systemd { return Systemd{} }

// Running implements Runner.
func (Systemd) Running(ctx context.Context) (bool, error) {
	unit, err := readUnit(ctx)
	return unit.process.PID != 0, err
}

// Supervise implements Runner.
func (s Systemd) Supervise(ctx context.Context, launch Launch, observe func(Process)) error {
	if err := errors.Join(writeLaunch(launch), writeDropIn(ctx, launch)); err != nil {
		return err
	}
	var backoff time.Duration
	var exited bool
	for ctx.Err() == nil {
		unit, err := readUnit(ctx)
		if err != nil {
			// Not hearing from systemd says nothing about the sidecar.
			pauseFor(ctx, time.Second)
			continue
		}
		if unit.process.PID != 0 {
			observe(unit.process)
			awaitReaped(ctx, unit.process.PID)
			exited = true
			if time.Since(unit.process.Started) > unitMaxBackoff {
				backoff = 0
			}
			continue
		}
		if exited {
			pauseFor(ctx, lastWords)
			observe(Process{Failure: &Exit{Status: unit.lastExit, Output: s.Output(ctx, launch, unit.process.Started)}})
			exited = false
		}
		if unit.busy {
			pauseFor(ctx, unitPoll)
			continue
		}
		pauseFor(ctx, backoff)
		backoff = min(max(2*backoff, time.Second), unitMaxBackoff)
		err = startUnit(ctx)
		if err != nil && ctx.Err() == nil {
			observe(Process{Failure: err})
		}
		// A sidecar can start and die between two looks.
		exited = err == nil
	}
	return nil
}

// Kill implements Runner.
func (Systemd) Kill(ctx context.Context, pid int) error {
	if unit, err := readUnit(ctx); err != nil || unit.process.PID != pid {
		return err
	}
	return systemd.Call(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		return conn.KillUnitWithTarget(ctx, systemd.SidecarUnit, dbus.All, int32(syscall.SIGKILL))
	})
}

// Stop implements Runner. The unit has the timeout already.
func (Systemd) Stop(ctx context.Context, _ time.Duration) error {
	err := systemd.Call(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		// The sidecar is ordered to stop after the agent, which may itself be stopping and waiting here.
		_, err := conn.StopUnitContext(ctx, systemd.SidecarUnit, "ignore-dependencies", nil)
		return err
	})
	for err == nil {
		var unit unitState
		if unit, err = readUnit(ctx); err == nil && unit.process.PID == 0 && !unit.busy {
			if err = os.Remove(launchFile); err == nil || errors.Is(err, fs.ErrNotExist) {
				return nil
			}
		}
		pauseFor(ctx, unitPoll)
	}
	return fmt.Errorf("cannot stop %s: %w", systemd.SidecarUnit, err)
}

type unitState struct {
	process Process
	// busy is true while systemd is starting, stopping or about to restart the unit.
	busy     bool
	lastExit string
}

func readUnit(ctx context.Context) (unitState, error) {
	var unit unitState
	err := systemd.Call(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		all, err := conn.GetAllPropertiesContext(ctx, systemd.SidecarUnit)
		if err != nil {
			return fmt.Errorf("cannot read the state of %s: %w", systemd.SidecarUnit, err)
		}
		pid, _ := all["MainPID"].(uint32)
		started, _ := all["ExecMainStartTimestamp"].(uint64)
		code, _ := all["ExecMainCode"].(int32)
		status, _ := all["ExecMainStatus"].(int32)
		unit.process = Process{PID: int(pid), Started: time.UnixMicro(int64(started))} //nolint:gosec // Microseconds fit.
		unit.busy = all["ActiveState"] != "inactive" && all["ActiveState"] != "failed"
		const cldExited = 1
		if unit.lastExit = fmt.Sprintf("exited with status %d", status); code > cldExited {
			unit.lastExit = fmt.Sprintf("was ended by signal %d", status)
		}
		return nil
	})
	return unit, err
}

func startUnit(ctx context.Context) error {
	err := systemd.Call(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		// This clears the start limit. It fails for a unit that is not loaded, which has none.
		_ = conn.ResetFailedUnitContext(ctx, systemd.SidecarUnit)
		done := make(chan string, 1)
		if _, err := conn.StartUnitContext(ctx, systemd.SidecarUnit, "fail", done); err != nil {
			return err
		}
		select {
		case <-done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	if err != nil {
		return fmt.Errorf("cannot start %s: %w", systemd.SidecarUnit, err)
	}
	return nil
}

// awaitReaped returns once systemd has collected the process, and so knows how it ended.
func awaitReaped(ctx context.Context, pid int) {
	process, err := os.FindProcess(pid)
	if err != nil {
		return
	}
	defer process.Release() //nolint:errcheck // It only closes a descriptor.
	for ctx.Err() == nil && !errors.Is(process.Signal(syscall.Signal(0)), os.ErrProcessDone) {
		pauseFor(ctx, 2*unitPoll)
	}
	pauseFor(ctx, unitPoll/10)
}

func pauseFor(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func writeLaunch(launch Launch) error {
	data, err := json.Marshal(launch)
	if err == nil {
		err = renameio.WriteFile(launchFile, data, 0o640, renameio.IgnoreUmask(), renameio.WithTempDir(filepath.Dir(launchFile)))
	}
	if err == nil {
		err = os.Chown(launchFile, 0, int(launch.Account.GID))
	}
	if err != nil {
		return fmt.Errorf("cannot write the sidecar's launch file: %w", err)
	}
	return nil
}
