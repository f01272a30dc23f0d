package versions

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"mesh.internal/onboarding/api/deb"
)

// unpack writes the three files of a sidecar into dir. Names and modes are
// ours, so nothing in the package can choose a path or set a setuid bit.
func unpack(ctx context.Context, pkg io.Reader, dir string) error {
	if err := errors.Join(os.RemoveAll(dir), makeDirectory(dir)); err != nil {
		return err
	}
	modes := map[string]fs.FileMode{deb.PilotAgent: 0o755, deb.Envoy: 0o755, deb.BootstrapTemplate: 0o644}
	missing := maps.Clone(modes)
	err := deb.WalkData(contextReader{ctx, pkg}, func(name string, header *tar.Header, content io.Reader) error {
		switch {
		case modes[name] == 0:
			return nil
		case missing[name] == 0:
			return fmt.Errorf("it holds %s twice", name)
		case header.Typeflag != tar.TypeReg:
			return fmt.Errorf("%s is not a regular file", name)
		}
		delete(missing, name)
		return writeFile(place(dir, name), modes[name], header.Size, content)
	})
	if err == nil && len(missing) > 0 {
		err = fmt.Errorf("it lacks %s", strings.Join(slices.Sorted(maps.Keys(missing)), " and "))
	}
	if _, fromHost := errors.AsType[syscall.Errno](err); fromHost {
		return err
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("%w: %w; give the plane Istio's own istio-sidecar package", ErrBadPackage, err)
	}
	return syncDirectory(dir)
}

func writeFile(path string, mode fs.FileMode, size int64, content io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = needRoom(file, size); err == nil {
		_, err = io.Copy(file, content)
	}
	return errors.Join(err, file.Chmod(mode), file.Sync(), file.Close())
}

// needRoom refuses a write that cannot fit, so that the attempt does not fill
// the disk under the host's application.
func needRoom(file *os.File, size int64) error {
	var disk unix.Statfs_t
	if err := unix.Fstatfs(int(file.Fd()), &disk); err != nil { //nolint:gosec // A descriptor fits.
		return fmt.Errorf("cannot measure the free space: %w", err)
	}
	free := int64(disk.Bavail) * int64(disk.Bsize) //nolint:gosec,unconvert // The types differ by processor.
	if disk.Blocks > 0 && free < size {
		return fmt.Errorf("%w: %d KiB are needed and %d are free", syscall.ENOSPC, size>>10, free>>10)
	}
	return nil
}

// makeDirectory makes dir open to the sidecar's account, whatever the umask.
func makeDirectory(dir string) error {
	const mode = 0o755
	if err := os.MkdirAll(dir, mode); err != nil {
		return err
	}
	return os.Chmod(dir, mode)
}

func syncDirectory(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
