package units

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"

	"mesh.internal/onboarding/backoff"
	"mesh.internal/onboarding/sidecar/netns"
	"mesh.internal/onboarding/sidecar/systemd"
)

const (
	sandboxFile = unitDir + "/" + systemd.AgentUnit + ".d/50-workloads.conf"
	sandboxText = `# onboarding-agent writes this file while the host has several workloads, whose network namespaces it must enter.
[Service]
CapabilityBoundingSet=CAP_SYS_ADMIN
RestrictNamespaces=net
ReadWritePaths=/proc/sys/net/ipv4/conf
`
	// restartedFile keeps a host that denies the capability from restarting the agent for ever.
	restartedFile = "/run/onboarding-agent/restarted-for-workloads"
)

// WidenSandbox lets the agent's unit enter network namespaces, and restarts the agent if it cannot do so yet.
func WidenSandbox(ctx context.Context) error {
	wrote, err := writeDropIn(sandboxFile, sandboxText)
	if err == nil && (wrote || !netns.Allowed()) {
		err = reload(ctx)
	}
	if err != nil || netns.Allowed() {
		return errors.Join(err, os.RemoveAll(restartedFile))
	}
	if _, err := os.Stat(restartedFile); err == nil && !wrote {
		return fmt.Errorf("the agent lacks CAP_SYS_ADMIN, which it needs to enter a workload's network namespace; see what overrides %s in `systemctl cat %s`, and restart the agent",
			sandboxFile, systemd.AgentUnit)
	}
	return systemd.Call(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		// A restart would fail the `systemctl reload` that has brought the first workload.
		for range backoff.Every(ctx, 50*time.Millisecond) {
			if property[string](ctx, conn, systemd.AgentUnit, "Unit", "ActiveState") == "active" {
				break
			}
		}
		if err := cmp.Or(ctx.Err(), os.WriteFile(restartedFile, nil, 0o600)); err != nil {
			return err
		}
		_, err := conn.RestartUnitContext(ctx, systemd.AgentUnit, "fail", nil)
		return err
	})
}

// NarrowSandbox undoes WidenSandbox, from the agent's next start.
func NarrowSandbox(ctx context.Context) error {
	return errors.Join(removeDropIn(sandboxFile), os.RemoveAll(restartedFile), reload(ctx))
}
