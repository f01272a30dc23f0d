package setup

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Init is the first process of the node's namespaces. It returns when standard
// input ends, and the kernel then kills every other process of the node.
func Init(spec Spec) error {
	if os.Getpid() != 1 {
		return errors.New("this is not a new PID namespace; only `node supervise` may run `node init`")
	}
	groups, err := findCgroups(filepath.Base(spec.Dir))
	if err != nil {
		return err
	}
	if err := groups.isolate(); err != nil {
		return lacks("a cgroup namespace", err)
	}
	if err := changeRoot(spec, groups); err != nil {
		return err
	}
	if err := errors.Join(protectKernelSettings(), unix.Sethostname([]byte("node"))); err != nil {
		return err
	}
	if err := checkNetworking(); err != nil {
		return err
	}
	// The kernel then reaps the node's orphans by itself.
	signal.Ignore(unix.SIGCHLD)
	os.Stderr.Close()
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// mount is a file system of some kind or, with no kind, a view of from.
type mount struct {
	kind, from, at, options string
	readOnly                bool
}

func (m mount) under(root string) error {
	at := filepath.Join(root, m.at)
	if info, err := os.Stat(m.from); err == nil && !info.IsDir() && !exists(at) {
		if err := errors.Join(os.MkdirAll(filepath.Dir(at), 0o755), os.WriteFile(at, nil, 0o644)); err != nil {
			return err
		}
	} else if !exists(at) {
		if err := os.MkdirAll(at, 0o755); err != nil {
			return err
		}
	}
	if m.kind != "" {
		if err := unix.Mount(m.kind, at, m.kind, 0, m.options); err != nil {
			return lacks("to mount "+m.kind+" file systems", err)
		}
	} else if err := unix.Mount(m.from, at, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("cannot show %s to the node: %w", m.from, err)
	}
	if m.readOnly {
		return unix.Mount("", at, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
	}
	return nil
}

func changeRoot(spec Spec, groups cgroups) error {
	dir := func(name string) string { return filepath.Join(spec.Dir, "node", name) }
	// Other accounts must not reach the files of the node and its containers.
	if err := os.MkdirAll(dir(""), 0o700); err != nil {
		return err
	}
	for _, name := range []string{"root", "upper", "work", "kubelet", "containerd"} {
		if err := os.MkdirAll(dir(name), 0o755); err != nil {
			return err
		}
	}
	// From here on, no mount reaches this machine.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return lacks("to change its own mounts", err)
	}
	mounts := slices.Concat([]mount{
		{kind: "overlay", at: "/", options: fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", spec.Root, dir("upper"), dir("work"))},
		{kind: "proc", at: "/proc"},
		{kind: "sysfs", at: "/sys", readOnly: true},
		{kind: "tmpfs", at: "/run", options: "mode=755"},
		{kind: "devpts", at: "/dev/pts", options: "newinstance,ptmxmode=666"},
		// The kubelet must be able to open the kernel's log, and has no business reading it.
		{from: "/dev/null", at: "/dev/kmsg"},
		// Containers get overlays of their own, which cannot write to an overlay.
		{from: dir("containerd"), at: "/var/lib/containerd"},
		{from: dir("kubelet"), at: "/var/lib/kubelet"},
		{from: spec.Dir, at: spec.Dir},
	}, groups.mounts())
	for _, path := range spec.Shared {
		mounts = append(mounts, mount{from: path, at: path, readOnly: true})
	}
	for _, each := range mounts {
		if err := each.under(dir("root")); err != nil {
			return err
		}
	}
	if err := os.Chdir(dir("root")); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return lacks("pivot_root", err)
	}
	// The kubelet's mounts must reach the containers.
	return errors.Join(unix.Unmount(".", unix.MNT_DETACH), os.Chdir("/"), unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""))
}

// protectKernelSettings hides the settings that no namespace covers. The kubelet
// would change three of them, so it is shown the values that it wants.
func protectKernelSettings() error {
	settings, _ := filepath.Glob("/proc/sys/*")
	for _, dir := range append(settings, "/proc/irq", "/proc/sysrq-trigger") {
		if dir == "/proc/sys/net" || !exists(dir) {
			continue
		}
		if err := (mount{from: dir, at: dir, readOnly: true}).under("/"); err != nil {
			return err
		}
	}
	for setting, value := range map[string]string{"vm/overcommit_memory": "1", "kernel/panic": "10", "kernel/panic_on_oops": "1"} {
		shown := "/run/" + filepath.Base(setting)
		if err := errors.Join(os.WriteFile(shown, []byte(value+"\n"), 0o644), mount{from: shown, at: "/proc/sys/" + setting}.under("/")); err != nil {
			return err
		}
	}
	return nil
}

// checkNetworking tries what pods and Services need, which would otherwise fail minutes later and in another program's log.
func checkNetworking() error {
	for _, check := range []struct{ need, script string }{
		{"veth devices", "ip link add trial type veth; ip link del trial"},
		{"bridges", "ip link add trial type bridge; ip link del trial"},
		{"NAT in nftables and iptables", "iptables -t nat -A OUTPUT -p tcp -m comment --comment trial -j REDIRECT; iptables -t nat -F"},
	} {
		if out, err := exec.Command("/bin/sh", "-ec", check.script).CombinedOutput(); err != nil {
			return lacks(check.need, errors.New(strings.Join(strings.Fields(string(out)), " ")))
		}
	}
	return nil
}
