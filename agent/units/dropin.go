package units

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/dbus"
	"github.com/google/renameio/v2"

	"mesh.internal/onboarding/sidecar/netns"
	"mesh.internal/onboarding/sidecar/systemd"
)

func dropInOf(workload, unit string) string {
	return filepath.Join(unitDir, unit+".d", "50-onboarding-workload-"+workload+".conf")
}

// companions start a unit after its sidecar, and withdraw its workload before it stops.
func companions(unit string) []string {
	return []string{"onboarding-withdraw@" + unit, "onboarding-app@" + unit}
}

func dropIn(workload, unit string, hidden []string) string {
	text := fmt.Sprintf(`# onboarding-agent writes this file, and removes it when workload %s leaves.
[Unit]
Requires=%[2]s
After=%[2]s onboarding-relay@%[1]s.socket
Wants=%[3]s

[Service]
NetworkNamespacePath=%[4]s
`, workload, networkUnit(workload), strings.Join(companions(unit), " "), netns.Of(workload))
	if len(hidden) > 0 {
		text += "InaccessiblePaths=-" + strings.Join(hidden, " -") + "\n"
	}
	return text
}

var asksResolved = regexp.MustCompile(`(?m)^hosts:[^#\n]*\bresolve\b`)

// lookUpSockets returns those by which the C library would have a daemon of the host look names
// up. Such a daemon knows none of the mesh's names. Without them the library asks the relay.
func lookUpSockets() (sockets []string) {
	if text, _ := os.ReadFile("/etc/nsswitch.conf"); asksResolved.Match(text) {
		sockets = append(sockets, "/run/systemd/resolve/io.systemd.Resolve")
	}
	if _, err := os.Stat("/etc/nscd.conf"); err == nil {
		sockets = append(sockets, "/run/nscd/socket")
	}
	return sockets
}

// Attach has just these units start in a workload's namespace. elsewhere are those of the host's other workloads.
func Attach(ctx context.Context, workload string, units, elsewhere []string) error {
	written, _ := filepath.Glob(dropInOf(workload, "*"))
	changed := false
	for _, file := range written {
		unit := strings.TrimSuffix(filepath.Base(filepath.Dir(file)), ".d")
		if slices.Contains(units, unit) {
			continue
		}
		// The companions of a unit that has moved would withdraw its new workload as they stop.
		if !slices.Contains(elsewhere, unit) {
			if err := stop(ctx, companions(unit)...); err != nil {
				return err
			}
		}
		// The file goes last, since only it tells the next try that something is left to stop.
		if err := removeDropIn(file); err != nil {
			return err
		}
		changed = true
	}
	for _, unit := range units {
		wrote, err := writeDropIn(dropInOf(workload, unit), dropIn(workload, unit, lookUpSockets()))
		if err != nil {
			return err
		}
		// An agent may have been killed between the write and the reload.
		changed = changed || wrote || needsReload(ctx, unit)
	}
	if changed {
		// The next try would not know of a file that this one has removed.
		return reload(context.WithoutCancel(ctx))
	}
	return nil
}

func needsReload(ctx context.Context, unit string) (needed bool) {
	_ = systemd.Call(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		needed = property[bool](ctx, conn, unit, "Unit", "NeedDaemonReload")
		return nil
	})
	return needed
}

func writeDropIn(file, text string) (wrote bool, err error) {
	if have, _ := os.ReadFile(file); string(have) == text {
		return false, nil
	}
	dir := filepath.Dir(file)
	// Unit files are public, whatever the umask.
	if os.Mkdir(dir, 0o755) == nil {
		err = os.Chmod(dir, 0o755)
	}
	if err = errors.Join(err, renameio.WriteFile(file, []byte(text), 0o644, renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o644))); err != nil {
		return false, fmt.Errorf("cannot write %s: %w; make /etc writable, or free some space on it", file, err)
	}
	return true, nil
}

func removeDropIn(file string) error {
	if err := os.RemoveAll(file); err != nil {
		return err
	}
	// This fails if the directory has somebody else's files too.
	_ = os.Remove(filepath.Dir(file))
	return nil
}
