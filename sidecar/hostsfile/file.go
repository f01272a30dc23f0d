package hostsfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

const maxFile = 16 << 20

// update makes the block hold the records. It writes only if that changes the file.
func update(path string, records []record) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	old, err := readFile(path)
	if err == nil {
		switch wanted := withBlock(old, records); {
		case wanted == old:
		case !wanted.exists:
			err = os.Remove(path)
		default:
			err = writeFile(path, old, wanted.text)
		}
	}
	if err == nil {
		return nil
	}
	// The name of a temporary file would make each failure look new.
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	return fmt.Errorf("cannot update the mesh's names in %s: %w; let the agent write it, or set dns.enabled to false", path, err)
}

func readFile(path string) (content, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return content{}, nil
	}
	if err != nil {
		return content{}, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxFile {
		return content{}, fmt.Errorf("it is not a regular file of at most %d MiB", maxFile>>20)
	}
	text, err := os.ReadFile(path)
	return content{text: string(text), exists: true}, err
}

// writeFile replaces the file in one step. Where the file is a mount point or
// its directory is closed, as in a container or a sandbox, it writes in place.
func writeFile(path string, old content, text string) error {
	err := replace(path, old, text)
	if old.exists && (errors.Is(err, unix.EBUSY) || errors.Is(err, unix.EROFS) || errors.Is(err, fs.ErrPermission)) {
		return overwrite(path, old.text, text)
	}
	return err
}

func replace(path string, old content, text string) error {
	draft, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o644))
	if err != nil {
		return err
	}
	defer draft.Cleanup() //nolint:errcheck // It does nothing after a success.
	if old.exists {
		if err := copyAttributes(path, draft.File); err != nil {
			return err
		}
	}
	if _, err := draft.WriteString(text); err != nil {
		return err
	}
	if err := draft.Sync(); err != nil {
		return err
	}
	// Nothing locks a hosts file, so look for another writer as late as possible.
	if now, err := readFile(path); err != nil || now != old {
		return errors.New("other software was changing it")
	}
	return draft.CloseAtomicallyReplace()
}

// copyAttributes carries over the owner, the mode, and extended attributes such as the SELinux label.
func copyAttributes(path string, draft *os.File) error {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return err
	}
	if err := errors.Join(draft.Chown(int(stat.Uid), int(stat.Gid)), draft.Chmod(fs.FileMode(stat.Mode).Perm())); err != nil {
		return err
	}
	buffer := make([]byte, 64<<10) // The kernel's limit.
	n, err := unix.Listxattr(path, buffer)
	if errors.Is(err, unix.ENOTSUP) {
		return nil
	}
	if err != nil {
		return err
	}
	for name := range strings.FieldsFuncSeq(string(buffer[:n]), func(r rune) bool { return r == 0 }) {
		if n, err = unix.Getxattr(path, name, buffer); err == nil {
			err = unix.Setxattr(draft.Name(), name, buffer[:n], 0)
		}
		if err != nil && !errors.Is(err, unix.ENOTSUP) {
			return err
		}
	}
	return nil
}

// overwrite never empties the file, and leaves alone the lines before the first change.
func overwrite(path, old, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	same := 0
	for same < min(len(old), len(text)) && old[same] == text[same] {
		same++
	}
	put := func(text string) error {
		if _, err := io.WriteString(io.NewOffsetWriter(file, int64(same)), text[same:]); err != nil {
			return err
		}
		return file.Truncate(int64(len(text)))
	}
	if err = put(text); err != nil {
		// The old text fits even on a full disk.
		err = errors.Join(err, put(old))
	}
	return errors.Join(err, file.Sync(), file.Close())
}
