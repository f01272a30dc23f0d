package runner

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	"github.com/google/renameio/v2"

	"mesh.internal/onboarding/sidecar/systemd"
)

type unitState struct {
	process Process
	// busy is true while systemd is starting, stopping or about to restart the unit.
	busy bool
	// takesMore says that the unit is up, so that a reload can add a sidecar, and reloads that its file allows one.
	takesMore, reloads bool
	memoryLimit        uint64
	lastExit           string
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
		unit.takesMore, unit.reloads = all["ActiveState"] == "active", all["CanReload"] == true
		unit.memoryLimit = math.MaxUint64
		for _, name := range []string{"MemoryMax", "MemoryLimit"} {
			if limit, set := all[name].(uint64); set {
				unit.memoryLimit = min(unit.memoryLimit, limit)
			}
		}
		const cldExited = 1
		switch {
		// systemd knows only how the main process ended.
		case unit.takesMore:
			unit.lastExit = "exited"
		case code > cldExited:
			unit.lastExit = fmt.Sprintf("was ended by signal %d", status)
		default:
			unit.lastExit = fmt.Sprintf("exited with status %d", status)
		}
		return nil
	})
	return unit, err
}

func startUnit(ctx context.Context, byReload bool) error {
	err := systemd.Call(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		// This clears the start limit. It fails for a unit that is not loaded, which has none.
		_ = conn.ResetFailedUnitContext(ctx, systemd.SidecarUnit)
		start, done := conn.StartUnitContext, make(chan string, 1)
		if byReload {
			start = conn.ReloadUnitContext
		}
		if _, err := start(ctx, systemd.SidecarUnit, "fail", done); err != nil {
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

func writeLaunch(file string, launch Launch) error {
	data, err := json.Marshal(launch)
	if err == nil {
		err = renameio.WriteFile(file, data, 0o640, renameio.IgnoreUmask(), renameio.WithTempDir(filepath.Dir(file)))
	}
	if err == nil {
		err = os.Chown(file, 0, int(launch.Account.GID))
	}
	if err != nil {
		return fmt.Errorf("cannot write the sidecar's launch file: %w", err)
	}
	return nil
}

func readLaunch(file string) (launch Launch, err error) {
	data, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(data, &launch)
	}
	if err != nil {
		return launch, fmt.Errorf("cannot read the sidecar's launch file, which the agent writes: %w", err)
	}
	return launch, nil
}
