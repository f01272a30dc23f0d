package runner

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	"github.com/google/renameio/v2"

	"mesh.internal/onboarding/sidecar/systemd"
)

// Unit is the systemd unit of one workload's sidecars. The zero value is that of a whole host's.
type Unit struct{ Workload string }

func (u Unit) name() string { return systemd.SidecarUnitOf(u.Workload) }

// launchFile carries the Launch to the unit, so that nothing from the plane is ever parsed by systemd.
func (u Unit) launchFile() string { return u.runFile("sidecar") }

// besideFile carries that of a sidecar which a reload of the unit adds to those that it has.
func (u Unit) besideFile() string { return u.runFile("beside") }

func (u Unit) runFile(kind string) string {
	return "/run/onboarding-agent/" + strings.TrimSuffix(kind+"-"+u.Workload, "-") + ".json"
}

func (u Unit) dropInFile() string { return "/run/systemd/system/" + u.name() + ".d/50-output.conf" }

// RemoveFiles removes what the agent has written for a unit that has stopped.
func (u Unit) RemoveFiles() error {
	return errors.Join(os.RemoveAll(u.launchFile()), os.RemoveAll(u.besideFile()), os.RemoveAll(filepath.Dir(u.dropInFile())))
}

func (u Unit) sidecarOfUnit(pid int, args []string) bool {
	return args[1] == "proxy" && systemd.InUnit(pid, u.name())
}

type unitState struct {
	process Process
	// busy is true while systemd is starting, stopping or about to restart the unit.
	busy bool
	// takesMore says that the unit is up, so that a reload can add a sidecar, and reloads that its file allows one.
	takesMore, reloads bool
	memoryLimit        uint64
	lastExit           string
}

func (u Unit) readUnit(ctx context.Context) (unitState, error) {
	var unit unitState
	err := systemd.Call(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		all, err := conn.GetAllPropertiesContext(ctx, u.name())
		if err != nil {
			return fmt.Errorf("cannot read the state of %s: %w", u.name(), err)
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

func (u Unit) startUnit(ctx context.Context, byReload bool) error {
	err := systemd.Call(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		// This clears the start limit. It fails for a unit that is not loaded, which has none.
		_ = conn.ResetFailedUnitContext(ctx, u.name())
		start, done := conn.StartUnitContext, make(chan string, 1)
		if byReload {
			start = conn.ReloadUnitContext
		}
		if _, err := start(ctx, u.name(), "fail", done); err != nil {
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
		return fmt.Errorf("cannot start %s: %w", u.name(), err)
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
