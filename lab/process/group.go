// Package process runs the lab's programs so that none is left behind, even
// when the test that started them is killed. A group gives them a directory
// and ports, and ends them all together.
package process

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"mesh.internal/onboarding/lab/programs"
)

const dirPrefix = "onboarding-run-"

// Group owns processes, ports and a directory.
type Group struct {
	// Dir has a short path, to leave room for the names of Unix sockets, and
	// every account may search it.
	Dir string

	guard string
	inUse *os.File

	mu        sync.Mutex
	processes []*Process
	ports     []net.Listener
}

// NewGroup returns an empty group. It also removes the directories of earlier
// groups whose owners were killed.
func NewGroup(ctx context.Context) (*Group, error) {
	guard, err := programs.Build(ctx, "lab/cmd/guard", false)
	if err != nil {
		return nil, err
	}
	removeAbandoned(os.TempDir())
	return (&Group{guard: guard}).Sibling()
}

// Sibling is a quicker NewGroup. The two groups are independent.
func (g *Group) Sibling() (*Group, error) {
	dir, err := os.MkdirTemp("", dirPrefix)
	if err != nil {
		return nil, fmt.Errorf("cannot make a directory for the lab: %w", err)
	}
	inUse, err := claim(dir)
	if err != nil {
		return nil, err
	}
	return &Group{Dir: dir, guard: g.guard, inUse: inUse}, os.Chmod(dir, 0o755)
}

// claim takes a lock on dir that ends with this process.
func claim(dir string) (*os.File, error) {
	file, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		file.Close()
		return nil, fmt.Errorf("cannot lock %s: %w", dir, err)
	}
	return file, nil
}

func removeAbandoned(parent string) {
	dirs, _ := filepath.Glob(filepath.Join(parent, dirPrefix+"*"))
	for _, dir := range dirs {
		// A young directory's owner may be about to claim it.
		if info, err := os.Stat(dir); err != nil || time.Since(info.ModTime()) < time.Minute {
			continue
		}
		if inUse, err := claim(dir); err == nil {
			_ = os.RemoveAll(dir) // Another user's may stay.
			inUse.Close()
		}
	}
}

// Port reserves a free TCP port until the group closes, so a program can be
// restarted on it. Ports lie below the range that the kernel gives to outgoing
// connections, and an abstract socket keeps other labs on this machine off them.
func (g *Group) Port() (int, error) { return g.reserve(20000, 12000, 1) }

// SixPorts is Port for the first of six in a row.
func (g *Group) SixPorts() (int, error) { return g.reserve(2000, 2000, 6) }

// reserve takes one of some blocks of ports.
func (g *Group) reserve(first, blocks, size int) (int, error) {
	var failure error
	for range 1000 {
		port := first + size*rand.N(blocks)
		reservation, err := net.Listen("unix", "@onboarding-lab-port-"+strconv.Itoa(port))
		failure = err
		if err != nil {
			continue
		}
		for i := range size {
			failure = errors.Join(failure, checkFree(port+i))
		}
		if failure != nil {
			reservation.Close()
			continue
		}
		g.mu.Lock()
		g.ports = append(g.ports, reservation)
		g.mu.Unlock()
		return port, nil
	}
	return 0, fmt.Errorf("cannot find a free port: %w", failure)
}

// checkFree binds without listening: a listener that a concurrent fork
// inherited for a moment would keep the port from its real user.
func checkFree(port int) error {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer syscall.Close(socket)
	if err := syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1); err != nil {
		return err
	}
	return syscall.Bind(socket, &syscall.SockaddrInet4{Port: port})
}

// Address reserves a port and returns it as a loopback host:port.
func (g *Group) Address() (string, error) {
	port, err := g.Port()
	return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)), err
}

// Start runs a program in the group and waits until it is ready.
func (g *Group) Start(ctx context.Context, spec Spec) (*Process, error) {
	g.mu.Lock()
	log := filepath.Join(g.Dir, fmt.Sprintf("%d-%s.log", len(g.processes), spec.Name))
	process := &Process{Spec: spec, group: g, log: log}
	g.processes = append(g.processes, process)
	g.mu.Unlock()
	return process, process.Start(ctx)
}

// Processes returns what the group has started, oldest first.
func (g *Group) Processes() []*Process {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.processes)
}

// Logs returns the last lines of every process's output.
func (g *Group) Logs(lines int) string {
	var logs strings.Builder
	for _, process := range g.Processes() {
		fmt.Fprintf(&logs, "--- %s\n%s\n", process.Spec.Name, process.Tail(lines))
	}
	return logs.String()
}

// Close kills the group's processes and their descendants, and removes its directory.
func (g *Group) Close() error {
	for _, process := range slices.Backward(g.Processes()) {
		process.KillAll()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, reservation := range g.ports {
		reservation.Close()
	}
	return errors.Join(os.RemoveAll(g.Dir), g.inUse.Close())
}
