// Package units has systemd run one of a host's several workloads: it starts the unit that makes the
// workload's network namespace, and gives the application's units drop-ins. It never stops or restarts one of those.
package units

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"

	"mesh.internal/onboarding/sidecar/runner"
	"mesh.internal/onboarding/sidecar/systemd"
)

const (
	unitDir = "/etc/systemd/system"
	// leastSystemd is the first version with NetworkNamespacePath=. An older one would ignore it, and run the application on the host.
	leastSystemd = 242
	// networkTimeout is the TimeoutStartSec of onboarding-network@.service.
	networkTimeout = time.Minute
)

// CheckSystemd says so if systemd cannot put a unit in a network namespace.
func CheckSystemd(ctx context.Context) error {
	return systemd.Call(ctx, func(_ context.Context, conn *dbus.Conn) error {
		version, err := conn.GetManagerProperty("Version")
		if err != nil {
			return fmt.Errorf("cannot ask systemd for its version: %w", err)
		}
		return checkVersion(version)
	})
}

var number = regexp.MustCompile(`\d+`)

func checkVersion(version string) error {
	if major, _ := strconv.Atoi(number.FindString(version)); major < leastSystemd {
		return fmt.Errorf("several workloads need systemd %d or later, and this host has %d; upgrade it, or join the host as a whole", leastSystemd, major)
	}
	return nil
}

func networkUnit(workload string) string { return "onboarding-network@" + workload + ".service" }

// StartNetwork makes a workload's namespace and its accounts, unless that is done.
func StartNetwork(ctx context.Context, workload string) error {
	unit := networkUnit(workload)
	// On a slow host, adding the accounts outlasts one call. A second start joins the job that is under way.
	err := context.DeadlineExceeded
	for giveUp := time.Now().Add(networkTimeout); errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil && time.Now().Before(giveUp); {
		err = run(ctx, func(ctx context.Context, conn *dbus.Conn, done chan<- string) (int, error) {
			_ = conn.ResetFailedUnitContext(ctx, unit)
			return conn.StartUnitContext(ctx, unit, "fail", done)
		})
	}
	if err != nil {
		return fmt.Errorf("cannot start %s: %w; read `journalctl -u %[1]s`", unit, err)
	}
	return nil
}

// run waits for a job.
func run(ctx context.Context, queue func(context.Context, *dbus.Conn, chan<- string) (int, error)) error {
	return systemd.Call(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		done := make(chan string, 1)
		if _, err := queue(ctx, conn, done); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case result := <-done:
			if result != "done" {
				return errors.New("its job's result is " + result)
			}
			return nil
		}
	})
}

func reload(ctx context.Context) error {
	return systemd.Call(ctx, func(ctx context.Context, conn *dbus.Conn) error { return conn.ReloadContext(ctx) })
}

// stop passes over the units that depend on these, so that it can never reach an application.
func stop(ctx context.Context, units ...string) error {
	for _, unit := range units {
		err := run(ctx, func(ctx context.Context, conn *dbus.Conn, done chan<- string) (int, error) {
			// This unloads one that has failed, and fails for one that is not loaded.
			_ = conn.ResetFailedUnitContext(ctx, unit)
			return conn.StopUnitContext(ctx, unit, "ignore-dependencies", done)
		})
		if err != nil && !strings.Contains(err.Error(), "not loaded") {
			return fmt.Errorf("cannot stop %s: %w", unit, err)
		}
	}
	return nil
}

// Remove gives a workload's units back to the host's network from their next start, and removes its namespace. Its sidecar must have stopped.
func Remove(ctx context.Context, workload string, elsewhere []string) error {
	if err := Attach(ctx, workload, nil, elsewhere); err != nil {
		return err
	}
	relay := "onboarding-relay@" + workload
	if err := stop(ctx, systemd.SidecarUnitOf(workload), relay+".socket", relay+".service", networkUnit(workload)); err != nil {
		return err
	}
	return errors.Join(runner.Unit{Workload: workload}.RemoveFiles(), reload(ctx))
}
