package logfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"mesh.internal/onboarding/lab/programs"
)

func TestFullLogIsCopiedAndTheOldestCopyDropped(t *testing.T) {
	path := filepath.Join(t.TempDir(), "envoy.log")
	log, err := Open(path)
	programs.Check(t, err)
	defer log.Close()
	_, err = log.WriteString("first\n")
	programs.Check(t, err)
	// Each copy is known by its size.
	for i, suffix := range []string{".1", ".2", ".3"} {
		programs.Check(t, os.WriteFile(path+suffix, make([]byte, i+1), 0o600))
	}
	expect := func(when string, want [5]int64) {
		t.Helper()
		var got [5]int64
		for i, suffix := range []string{"", ".1", ".2", ".3", ".4"} {
			if info, err := os.Stat(path + suffix); err == nil {
				got[i] = info.Size()
			}
		}
		if got != want {
			t.Errorf("%s the sizes are %v, want %v", when, got, want)
		}
	}
	programs.Check(t, errors.Join(log.Truncate(maxSize-1), rotate(path)))
	expect("below the limit", [5]int64{maxSize - 1, 1, 2, 3})
	programs.Check(t, errors.Join(log.Truncate(maxSize), rotate(path)))
	_, err = log.WriteString("next\n")
	programs.Check(t, err)
	expect("after the limit and one more line", [5]int64{5, maxSize, 1, 2})
}

func TestOnlyAPlainFileWithOneNameIsALog(t *testing.T) {
	for name, plant := range map[string]func(other, path string) error{
		"a symbolic link": os.Symlink,
		"a hard link":     os.Link,
		"a pipe":          func(_, path string) error { return syscall.Mkfifo(path, 0o600) },
	} {
		dir := t.TempDir()
		other, path := filepath.Join(dir, "other"), filepath.Join(dir, "envoy.log")
		programs.Check(t, errors.Join(os.WriteFile(other, nil, 0o600), os.Truncate(other, maxSize), plant(other, path)))
		for _, open := range []func(string) (*os.File, error){Open, OpenToRead} {
			if file, err := open(path); err == nil {
				file.Close()
				t.Errorf("%s was opened", name)
			}
		}
		_ = rotate(path)
		info, err := os.Stat(other)
		if _, copyErr := os.Lstat(path + ".1"); err != nil || info.Size() != maxSize || !errors.Is(copyErr, fs.ErrNotExist) {
			t.Errorf("another file was rotated by way of %s", name)
		}
	}
}
