package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/google/renameio/v2"
)

// format is the version of every file. Adding an optional field keeps it.
const format = 1

var (
	// ErrDamaged marks a file that is cut short or corrupt.
	ErrDamaged = errors.New("is damaged")
	// ErrNewer marks a file that a newer agent wrote.
	ErrNewer = errors.New("was written by a newer agent")
)

type envelope[T any] struct {
	Format int `json:"format"`
	State  T   `json:"state"`
}

// read returns the zero value and false for a file that does not exist.
func read[T any](d Dir, name string) (value T, found bool, err error) {
	data, err := os.ReadFile(d.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return value, false, nil
	}
	if err != nil {
		return value, false, err
	}
	var stored envelope[json.RawMessage]
	err = json.Unmarshal(data, &stored)
	if err == nil && stored.Format > format {
		return value, false, fmt.Errorf("%s %w: its format is %d, and this agent reads %d", d.path(name), ErrNewer, stored.Format, format)
	}
	// A decoder's own error could quote a secret.
	if err != nil || stored.Format < 1 || json.Unmarshal(stored.State, &value) != nil {
		return *new(T), false, d.damaged(name)
	}
	return value, true, nil
}

func (d Dir) damaged(name string) error { return fmt.Errorf("%s %w", d.path(name), ErrDamaged) }

func write[T any](d Dir, name string, value T) error {
	data, err := json.Marshal(envelope[T]{Format: format, State: value})
	if err == nil {
		err = d.replace(name, append(data, '\n'))
	}
	// The draft's name is random, and would make each try look like a new fault.
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", d.path(name), err)
	}
	return nil
}

// replace leaves the old file or the whole new one, also after a power cut.
func (d Dir) replace(name string, data []byte) error {
	if err := renameio.WriteFile(d.path(name), data, 0o600, renameio.WithTempDir(string(d)), renameio.WithStaticPermissions(0o600)); err != nil {
		return err
	}
	return d.sync()
}

// sync makes a rename outlast a power cut.
func (d Dir) sync() error {
	dir, err := os.Open(string(d))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
