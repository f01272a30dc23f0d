package runner

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"mesh.internal/onboarding/backoff"
)

// tick is the unit of times in /proc, on every Linux.
const tick = 10 * time.Millisecond

// finder knows a sidecar by its arguments, which unlike a pid file are there from the first instant.
type finder struct {
	name string
	uid  uint32
	// inAnyGroup also finds processes that do not lead their group.
	inAnyGroup bool
	matches    func(pid int, args []string) bool
}

func nameIn(slotDir string) string { return filepath.Join(slotDir, "pilot-agent") }

// find returns the sidecar's process, whose PID is 0 if there is none.
func (f finder) find() (Process, error) {
	pids, err := f.all()
	if len(pids) == 0 {
		return Process{}, err
	}
	return Process{PID: pids[0], Started: startOf(pids[0])}, nil
}

func (f finder) all() (pids []int, err error) {
	proc, err := os.Open("/proc")
	if err != nil {
		return nil, fmt.Errorf("cannot look for a running sidecar: %w", err)
	}
	defer proc.Close()
	names, err := proc.Readdirnames(-1)
	for _, name := range names {
		if pid, notProcess := strconv.Atoi(name); notProcess == nil && f.is(pid) {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

// is reports whether a process is the sidecar, and alive.
func (f finder) is(pid int) bool {
	var stat syscall.Stat_t
	if group, err := syscall.Getpgid(pid); err != nil || group != pid && !f.inAnyGroup ||
		syscall.Stat("/proc/"+strconv.Itoa(pid), &stat) != nil || stat.Uid != f.uid {
		return false
	}
	args := argsOf(pid)
	return len(args) > 1 && f.matches(pid, args)
}

func argsOf(pid int) []string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return strings.Split(string(text), "\x00")
}

// AwaitEnd implements Runner.
func (f finder) AwaitEnd(ctx context.Context) error {
	process, err := f.find()
	if process.PID == 0 {
		return err
	}
	f.awaitExit(ctx, process.PID, adoptedPoll)
	if ctx.Err() == nil {
		killGroup(process.PID)
	}
	return ctx.Err()
}

// End implements Runner.
func (f finder) End(ctx context.Context) error {
	// An Envoy outlives a pilot-agent that died while no agent was watching.
	files := filepath.Join(filepath.Dir(f.name), "sidecar") + "/"
	envoy := finder{uid: f.uid, inAnyGroup: true, matches: func(_ int, args []string) bool {
		return len(args) > 2 && args[1] == "-c" && strings.HasPrefix(args[2], files)
	}}
	for _, each := range []finder{f, envoy} {
		pids, err := each.all()
		if err != nil {
			return err
		}
		for _, pid := range pids {
			killGroup(pid)
			_ = syscall.Kill(pid, syscall.SIGKILL)
			each.awaitExit(ctx, pid, 5*time.Millisecond)
		}
	}
	return ctx.Err()
}

func (f finder) awaitExit(ctx context.Context, pid int, poll time.Duration) {
	for ctx.Err() == nil && f.is(pid) {
		backoff.Sleep(ctx, poll)
	}
}

// killGroup ends an Envoy that has outlived its pilot-agent, and would keep its ports.
func killGroup(pid int) { _ = syscall.Kill(-pid, syscall.SIGKILL) }

// startOf returns when a process started, a tick early, or the zero time.
func startOf(pid int) time.Time {
	// The start time is field 22, and field 2 is a name in brackets that may hold anything.
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	var uptime unix.Timespec
	if len(fields) < 20 || unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return time.Time{}
	}
	ticks, _ := strconv.ParseInt(string(fields[19]), 10, 64)
	return time.Now().Add(time.Duration(ticks-1)*tick - time.Duration(uptime.Nano()))
}
