// Package netns runs code in the network namespace of one of a host's several
// workloads. A socket stays in the namespace in which it was made, so only its making needs this.
package netns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

// Dir holds a file for each workload's namespace.
const Dir = "/run/onboarding-agent/netns"

const current = "/proc/thread-self/ns/net"

// ErrMissing means that a namespace has not been made, or has been removed.
var ErrMissing = errors.New("the workload has no network namespace")

// Namespace is the file of a network namespace. The zero value is the host's own.
type Namespace string

// Of returns the namespace of a workload, or for "" the host's.
func Of(workload string) Namespace {
	if workload == "" {
		return ""
	}
	return Namespace(filepath.Join(Dir, workload))
}

// Allowed reports whether this process has the capability that it takes to enter a namespace.
func Allowed() bool {
	var sets [2]unix.CapUserData
	return unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) == nil && sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}

// Exists reports whether a workload's namespace has been made.
func (n Namespace) Exists() bool {
	var mounted unix.Statfs_t
	return unix.Statfs(string(n), &mounted) == nil && mounted.Type == unix.NSFS_MAGIC
}

// ID differs for a namespace that has been made again while the old one is in use. It is 0 for one that does not exist.
func (n Namespace) ID() uint64 {
	var stat unix.Stat_t
	if !n.Exists() || unix.Stat(string(n), &stat) != nil {
		return 0
	}
	return stat.Ino
}

// Do runs f in the namespace. Programs that f starts run there too, but goroutines do not.
func (n Namespace) Do(f func() error) error {
	if n == "" {
		return f()
	}
	if !n.Exists() {
		return ErrMissing
	}
	file, err := os.Open(string(n))
	if err != nil {
		return err
	}
	defer file.Close()
	return away(func() error { return setns(file) }, f)
}

func setns(namespace *os.File) error {
	return unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET) //nolint:gosec // A descriptor fits.
}

// away runs f once enter has moved this thread, and moves it back.
func away(enter, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(current)
	if err == nil {
		defer home.Close()
		err = enter()
	}
	if err != nil {
		return fmt.Errorf("cannot enter the workload's network namespace: %w", err)
	}
	defer func() {
		// Any goroutine that got this thread next would act as the workload.
		if err := setns(home); err != nil {
			panic("cannot leave a workload's network namespace: " + err.Error())
		}
	}()
	return f()
}

// Dial connects from the namespace. A name is resolved on the host.
func (n Namespace) Dial(ctx context.Context, dialer net.Dialer, network, address string) (conn net.Conn, err error) {
	if n != "" {
		// The race between IPv4 and IPv6 would run in other goroutines.
		dialer.FallbackDelay = -1
	}
	err = n.Do(func() error {
		conn, err = dialer.DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen listens on a TCP address of the namespace.
func (n Namespace) Listen(ctx context.Context, config net.ListenConfig, address string) (listener net.Listener, err error) {
	err = n.Do(func() error {
		listener, err = config.Listen(ctx, "tcp", address)
		return err
	})
	return listener, err
}

// Holds reports whether a process is in the namespace. It compares what anybody
// may see, since to look at another account's /proc/PID/ns takes CAP_SYS_PTRACE.
func (n Namespace) Holds(pid int) (inside bool, err error) {
	theirs, err := os.Open(fmt.Sprintf("/proc/%d/net/tcp", pid))
	if err != nil {
		return false, err
	}
	defer theirs.Close()
	err = n.Do(func() error {
		own, ownErr := os.Stat("/proc/thread-self/net/tcp")
		other, otherErr := theirs.Stat()
		inside = os.SameFile(own, other)
		return errors.Join(ownErr, otherErr)
	})
	return inside, err
}

// Create makes the namespace. The caller must be in the host's own mount namespace.
func (n Namespace) Create() error {
	if err := errors.Join(os.MkdirAll(filepath.Dir(string(n)), 0o755), os.WriteFile(string(n), nil, 0o444)); err != nil {
		return err
	}
	return away(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() error { return unix.Mount(current, string(n), "", unix.MS_BIND, "") })
}

// Remove takes the namespace's name away. It lasts until its last process has ended.
func (n Namespace) Remove() error {
	if n.Exists() {
		if err := unix.Unmount(string(n), unix.MNT_DETACH); err != nil {
			return err
		}
	}
	return os.RemoveAll(string(n))
}
