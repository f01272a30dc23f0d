package runner

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// tick is the unit of times in /proc, on every Linux.
const tick = 10 * time.Millisecond

// find returns the sidecar's process, whose PID is 0 if there is none.
func (c Child) find() (Process, error) {
	proc, err := os.Open("/proc")
	if err != nil {
		return Process{}, fmt.Errorf("cannot look for a running sidecar: %w", err)
	}
	defer proc.Close()
	names, err := proc.Readdirnames(-1)
	for _, name := range names {
		if pid, notProcess := strconv.Atoi(name); notProcess == nil && c.is(pid) {
			return Process{PID: pid, Started: startOf(pid)}, nil
		}
	}
	return Process{}, err
}

// is reports whether a process is the sidecar, and alive.
func (c Child) is(pid int) bool {
	var stat syscall.Stat_t
	dir := "/proc/" + strconv.Itoa(pid)
	if group, err := syscall.Getpgid(pid); err != nil || group != pid || syscall.Stat(dir, &stat) != nil || stat.Uid != c.account.UID {
		return false
	}
	args, _ := os.ReadFile(dir + "/cmdline")
	return bytes.HasPrefix(args, []byte(c.name+"\x00"))
}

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
