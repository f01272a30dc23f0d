// Package disk tells whether a directory can take a write, without making one.
package disk

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// The room that the state and a sidecar's certificate need, while their old files are still there.
const (
	minBytes  = 1 << 20
	minInodes = 16
)

// Check returns why an account other than root could not write in a directory.
func Check(dir string) error {
	var disk unix.Statfs_t
	if unix.Statfs(dir, &disk) != nil {
		return nil //nolint:nilerr // Nothing is known, and a write will tell.
	}
	// A file system that does not count blocks or inodes reports a total of 0.
	switch {
	case disk.Flags&unix.ST_RDONLY != 0:
		return fmt.Errorf("%s is on a read-only file system", dir)
	case disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < minBytes: //nolint:gosec // A block size is positive.
		return fmt.Errorf("the disk of %s has no space left", dir)
	case disk.Files > 0 && disk.Ffree < minInodes:
		return fmt.Errorf("the disk of %s has no inodes left", dir)
	}
	return nil
}
