// Package logfile bounds the files to which the sidecar logs. It copies and
// truncates, so the sidecar keeps its descriptors and drops no connection.
package logfile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"
)

const (
	maxSize  = 20 << 20
	copies   = 3
	interval = 10 * time.Second
)

// Named reports whether an output's name is a file's, rather than a stream of the agent's own.
func Named(path string) bool { return path != "" && !strings.HasPrefix(path, "/dev/") }

// Open opens a log for a sidecar to append to.
func Open(path string) (*os.File, error) {
	return openRegular(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE)
}

// OpenToRead opens a log, but no link that has been put in its place.
func OpenToRead(path string) (*os.File, error) { return openRegular(path, os.O_RDONLY) }

// Keep rotates the named files until ctx ends, and reports each outcome.
func Keep(ctx context.Context, paths []string, report func(error)) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		var errs []error
		for _, path := range paths {
			if err := rotate(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
				errs = append(errs, fmt.Errorf("cannot rotate the sidecar's log: %w", err))
			}
		}
		report(errors.Join(errs...))
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func rotate(path string) error {
	if info, err := os.Lstat(path); err != nil || info.Size() < maxSize {
		return err
	}
	log, err := openRegular(path, os.O_RDWR)
	if err != nil {
		return err
	}
	defer log.Close()
	numbered := func(n int) string { return fmt.Sprintf("%s.%d", path, n) }
	for n := copies; n > 1; n-- {
		_ = os.Rename(numbered(n-1), numbered(n))
	}
	kept, err := openRegular(numbered(1), os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err == nil {
		_, err = io.Copy(kept, log)
		err = errors.Join(err, kept.Close())
	}
	// On a full disk the copy fails, and the space matters more.
	return errors.Join(err, log.Truncate(0))
}

// openRegular refuses links, since logs often lie in a directory that the sidecar owns.
func openRegular(path string, flags int) (*os.File, error) {
	file, err := os.OpenFile(path, flags|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0o640)
	if err != nil {
		return nil, err
	}
	var stat syscall.Stat_t
	if err := syscall.Fstat(int(file.Fd()), &stat); err != nil || stat.Mode&syscall.S_IFMT != syscall.S_IFREG || stat.Nlink > 1 { //nolint:gosec // A descriptor fits.
		_ = file.Close()
		return nil, fmt.Errorf("%s is not a plain file with one name; choose another", path)
	}
	return file, nil
}
