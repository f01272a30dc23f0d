package update

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// installRoom covers the new files beside the old, and the updater's copies of both packages and of itself.
	installRoom = 128 << 20
	// spareRoom keeps a download from filling the disk that the sidecar's certificate is renewed on.
	spareRoom = 32 << 20
)

// Obstacle says why the package manager of a format cannot install the agent at this moment.
func (s System) Obstacle(format string) error {
	if err := s.HeldLock(format); err != nil {
		return err
	}
	for _, dir := range []string{s.path("/usr/bin"), s.path("/var/lib"), string(s.Dir())} {
		if err := checkRoom(dir, installRoom); err != nil {
			return err
		}
	}
	return nil
}

// HeldLock names a lock of a format's package manager that another program holds.
func (s System) HeldLock(format string) error {
	locks := []string{"/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/lock"}
	if format == "rpm" {
		locks = []string{"/var/lib/rpm/.rpm.lock", "/usr/lib/sysimage/rpm/.rpm.lock"}
	}
	for _, path := range locks {
		if isLocked(s.path(path)) {
			return fmt.Errorf("another program holds the package manager's lock %s", path)
		}
	}
	return nil
}

func isLocked(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

func checkRoom(dir string, needed int64) error {
	var disk unix.Statfs_t
	// A file system that does not count blocks reports a total of 0.
	if unix.Statfs(dir, &disk) == nil && disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < uint64(needed) { //nolint:gosec // Both are positive.
		return fmt.Errorf("the disk of %s has less than the %d MiB of free space that the update needs", dir, needed>>20)
	}
	return nil
}
