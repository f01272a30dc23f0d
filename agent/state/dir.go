// Package state is what the agent keeps on disk. Each file has a format
// version, and is replaced atomically and synced or not at all.
package state

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// DefaultDir is where the packages keep the state.
const DefaultDir = "/var/lib/onboarding-agent"

const agentPackagesDir = "agent-packages"

// ErrLocked means that another agent has the directory.
var ErrLocked = errors.New("another agent is using it")

// Dir is the absolute path of a state directory. Reading needs no lock.
type Dir string

// Versions is where sidecars are unpacked.
func (d Dir) Versions() string { return d.path("versions") }

func (d Dir) path(name string) string { return filepath.Join(string(d), name) }

// Lock makes the directory and keeps other agents out of it until unlock is
// called.
func (d Dir) Lock() (unlock func(), err error) {
	if _, err := os.Stat(string(d)); errors.Is(err, fs.ErrNotExist) {
		// The sidecar and the application pass through it, whatever the umask.
		if err := errors.Join(os.MkdirAll(string(d), 0o755), os.Chmod(string(d), 0o755)); err != nil {
			return nil, fmt.Errorf("cannot make the state directory; run as root, or name another with --state-dir: %w", err)
		}
	}
	// A lock on a file that only the agent can open is out of other users' reach.
	file, err := os.OpenFile(d.path("lock"), os.O_RDONLY|os.O_CREATE|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot use the state directory; run as root, or name another with --state-dir: %w", err)
	}
	if err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) { //nolint:gosec // A descriptor fits.
		err = fmt.Errorf("%w; stop that one, or name another directory with --state-dir", ErrLocked)
	}
	if err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("cannot lock %s: %w", d, err)
	}
	names, _ := d.WorkloadNames()
	for _, name := range append(names, "") {
		d.Of(name).removeDrafts()
	}
	return func() { _ = file.Close() }, nil
}

// removeDrafts clears what a kill in the middle of a write left behind.
func (d Dir) removeDrafts() {
	entries, _ := os.ReadDir(string(d))
	for _, entry := range entries {
		if draft, _ := filepath.Match(".*.json[0-9]*", entry.Name()); draft {
			_ = os.Remove(d.path(entry.Name()))
		}
	}
}

// Erase removes the host's key and all else that this package keeps.
func (d Dir) Erase() error {
	var errs []error
	// The key goes last, so that a failure leaves a host that can try again.
	for _, name := range []string{"versions", agentPackagesDir, workloadsDir, bootFile, bootFile + damagedSuffix, cordonsFile, identityFile} {
		errs = append(errs, os.RemoveAll(d.path(name)))
	}
	return errors.Join(errs...)
}

// Instance differs after a reboot and for a copy of the directory, but not after a restart of the agent.
func (d Dir) Instance() string {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	var dir syscall.Stat_t
	_ = syscall.Stat(string(d), &dir)
	sum := sha256.Sum256(fmt.Append(boot, dir.Dev, dir.Ino))
	return hex.EncodeToString(sum[:16])
}

// RemoveLock removes the last file of a directory that has been erased, and that no agent will use.
func (d Dir) RemoveLock() error { return os.RemoveAll(d.path("lock")) }
