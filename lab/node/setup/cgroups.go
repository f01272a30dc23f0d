package setup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// cgroup is the node's directory in one hierarchy.
type cgroup struct {
	// controllers is as in /proc/self/cgroup: "cpu,cpuacct", "name=systemd", or empty for version 2.
	controllers string
	// mount is where the hierarchy is mounted, here and in the node.
	mount, dir string
}

type cgroups []cgroup

// findCgroups returns where a node's cgroups are, or will be.
func findCgroups(name string) (cgroups, error) {
	// With version 2 alone, a cgroup that holds processes, as ours does, can give its children no controllers.
	if exists(filepath.Join(cgroupRoot, "cgroup.controllers")) {
		delegated, _ := os.ReadFile(filepath.Join(cgroupRoot, "cgroup.subtree_control"))
		for _, controller := range []string{"cpu", "memory", "pids"} {
			if !slices.Contains(strings.Fields(string(delegated)), controller) {
				return nil, fmt.Errorf("the node needs the cgroup controller %s; run `echo +%[1]s >%s/cgroup.subtree_control`", controller, cgroupRoot)
			}
		}
		return cgroups{{mount: cgroupRoot, dir: filepath.Join(cgroupRoot, name)}}, nil
	}
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, lacks("cgroups", err)
	}
	var found cgroups
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		mount := filepath.Join(cgroupRoot, strings.TrimPrefix(fields[1], "name="))
		if fields[1] == "" {
			mount = filepath.Join(cgroupRoot, "unified")
		}
		if parent := filepath.Join(mount, fields[2]); exists(filepath.Join(parent, "cgroup.procs")) {
			found = append(found, cgroup{controllers: fields[1], mount: mount, dir: filepath.Join(parent, name)})
		}
	}
	if len(found) == 0 {
		return nil, lacks("cgroups", errors.New("none is mounted under "+cgroupRoot))
	}
	return found, nil
}

func (c cgroups) onlyVersion2() bool { return c[0].mount == cgroupRoot }

// forProcesses returns the cgroups in which the node's own programs run.
func (c cgroups) forProcesses() cgroups {
	if c.onlyVersion2() {
		return cgroups{{dir: filepath.Join(c[0].dir, "system")}}
	}
	return c
}

func (c cgroups) create() error {
	for _, group := range slices.Concat(c, c.forProcesses()) {
		if err := os.MkdirAll(group.dir, 0o755); err != nil {
			return err
		}
		if group.controllers != "cpuset" {
			continue
		}
		// A new cpuset is empty, and takes no process.
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			inherited, err := os.ReadFile(filepath.Join(group.dir, "..", file))
			if err = errors.Join(err, os.WriteFile(filepath.Join(group.dir, file), inherited, 0)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c cgroups) join() error {
	for _, group := range c {
		if err := os.WriteFile(filepath.Join(group.dir, "cgroup.procs"), []byte("0"), 0); err != nil {
			return err
		}
	}
	return nil
}

// isolate moves this thread to a cgroup namespace whose root is the node's cgroups.
func (c cgroups) isolate() error {
	if err := errors.Join(c.join(), unix.Unshare(unix.CLONE_NEWCGROUP), c.forProcesses().join()); err != nil || !c.onlyVersion2() {
		return err
	}
	controllers, err := os.ReadFile(filepath.Join(c[0].dir, "cgroup.controllers"))
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(c[0].dir, "cgroup.subtree_control"), []byte("+"+strings.Join(strings.Fields(string(controllers)), " +")), 0)
}

// mounts returns the hierarchies as the node sees them.
func (c cgroups) mounts() []mount {
	var mounts []mount
	if !c.onlyVersion2() {
		mounts = append(mounts, mount{kind: "tmpfs", at: cgroupRoot})
	}
	for _, group := range c {
		switch {
		case group.controllers == "":
			mounts = append(mounts, mount{kind: "cgroup2", at: group.mount})
		case strings.HasPrefix(group.controllers, "name="):
			mounts = append(mounts, mount{kind: "cgroup", at: group.mount, options: "none," + group.controllers})
		default:
			mounts = append(mounts, mount{kind: "cgroup", at: group.mount, options: group.controllers})
		}
	}
	return mounts
}

func (c cgroups) remove() error {
	var dirs []string
	for _, group := range c {
		// What cannot be listed cannot be removed, and is reported then.
		_ = filepath.WalkDir(group.dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
	}
	for _, dir := range slices.Backward(dirs) {
		if err := os.Remove(dir); err != nil {
			return err
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
