package doctor

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"mesh.internal/onboarding/agent/state"
)

// These are too little for any sidecar, and so surely a fault.
const minFree, minInodes = 32 << 20, 16

// inspectHost returns what about the machine would keep a sidecar from running, if anything.
func inspectHost(dir state.Dir) (message, fix string) {
	var disk unix.Statfs_t
	path := dir.Versions()
	for unix.Statfs(path, &disk) != nil && path != "/" {
		path = filepath.Dir(path)
	}
	switch free := disk.Bavail * uint64(disk.Bsize); { //nolint:gosec // A block size is positive.
	case disk.Flags&unix.ST_RDONLY != 0:
		return path + " is on a read-only file system", "mount it writable, or choose another --state-dir"
	case disk.Flags&unix.ST_NOEXEC != 0:
		return path + " is mounted noexec, so a downloaded sidecar cannot run", "mount it without noexec, or install Istio's istio-sidecar package"
	case disk.Files > 0 && disk.Ffree < minInodes:
		return fmt.Sprintf("%s has only %d inodes free", path, disk.Ffree), "remove some files from that disk"
	case free < minFree:
		return fmt.Sprintf("%s has only %d MiB free", path, free>>20), "free some space; a sidecar needs about 500 MiB while it is installed"
	}
	if enforce, _ := os.ReadFile("/sys/fs/selinux/enforce"); strings.TrimSpace(string(enforce)) == "1" {
		program, _ := os.Executable()
		label := make([]byte, 256)
		n, _ := unix.Getxattr(program, "security.selinux", label)
		return judgeLabel(program, strings.TrimRight(string(label[:max(n, 0)]), "\x00"))
	}
	return "", ""
}

// judgeLabel knows that systemd runs a program unconfined only if it is labelled as one.
func judgeLabel(program, label string) (message, fix string) {
	if strings.Contains(label, ":bin_t:") || strings.Contains(label, "_exec_t:") {
		return "", ""
	}
	return fmt.Sprintf("SELinux is enforcing, and %s has the label %q, with which systemd cannot run it", program, label), "run `restorecon " + program + "`"
}
