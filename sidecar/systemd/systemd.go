// Package systemd talks to systemd over its private socket, which needs no
// D-Bus daemon and so still answers while the host shuts down.
package systemd

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
)

// The units that the packages install.
const (
	AgentUnit   = "onboarding-agent.service"
	UpdaterUnit = "onboarding-updater.service"
	SidecarUnit = "onboarding-sidecar.service"
)

// SidecarUnitOf returns the unit of a workload's sidecars, or for "" that of a whole host's.
func SidecarUnitOf(workload string) string {
	if workload == "" {
		return SidecarUnit
	}
	return "onboarding-sidecar@" + workload + ".service"
}

const callTimeout = 20 * time.Second

// Call runs calls on a connection of their own. A lasting one would break at
// each upgrade of systemd, and be sent every event of every unit.
func Call(ctx context.Context, calls func(context.Context, *dbus.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	conn, err := dbus.NewSystemdConnectionContext(ctx)
	if err != nil {
		return fmt.Errorf("cannot reach systemd: %w", err)
	}
	defer conn.Close()
	return calls(ctx, conn)
}

// InAgentUnit reports whether this process is the system's onboarding-agent.service.
func InAgentUnit() bool { return os.Geteuid() == 0 && InUnit(os.Getpid(), AgentUnit) }

// InUnit reports whether a process belongs to a unit.
func InUnit(pid int, unit string) bool {
	cgroups, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	return err == nil && strings.Contains(string(cgroups), "/"+unit+"\n")
}
