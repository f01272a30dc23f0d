package booted

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// cgroups are directories that the lab has made for Place.Cgroups.
type cgroups []string

func newCgroups(name string) (cgroups, error) {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var made cgroups
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		mounts := map[string][]string{"name=systemd": {"systemd"}, "": {"unified", ""}}[fields[1]]
		for _, mount := range mounts {
			parent := filepath.Join("/sys/fs/cgroup", mount, fields[2])
			if _, err := os.Stat(filepath.Join(parent, "cgroup.procs")); err != nil {
				continue
			}
			dir := filepath.Join(parent, name)
			if err := os.Mkdir(dir, 0o755); err != nil {
				return nil, errors.Join(fmt.Errorf("cannot make a cgroup for a booted host: %w", err), made.remove())
			}
			made = append(made, dir)
		}
	}
	return made, nil
}

// remove also removes the cgroups that the hosts have made.
func (c cgroups) remove() error {
	var dirs []string
	var errs []error
	for _, top := range c {
		errs = append(errs, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return err
		}))
	}
	for _, dir := range slices.Backward(dirs) {
		errs = append(errs, os.Remove(dir))
	}
	return errors.Join(errs...)
}
