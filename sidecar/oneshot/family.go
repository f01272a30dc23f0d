package oneshot

import (
	"bytes"
	"io"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"mesh.internal/onboarding/sidecar/account"
)

const (
	// maxSweeps ends a race with a command that forks as fast as it is killed.
	maxSweeps = 50
	// A process shows no environment while it is in execve, so such a one gets a second and a third look.
	execLooks, execPause = 3, 2 * time.Millisecond
	maxEnvironment       = 256 << 10
)

// family is a command and all that it has started. The agent's unit allows it neither a cgroup nor a
// PID namespace for them, so they are known by their session or by a variable that they inherit. Only
// a process that sheds both gets away.
type family struct {
	leader  int
	account account.Account
	mark    string
}

func (f family) kill() {
	_ = syscall.Kill(-f.leader, syscall.SIGKILL)
	killed := map[int]bool{f.leader: true}
	for sweep := 1; sweep <= maxSweeps; sweep++ {
		before := len(killed)
		members, unsure := f.find()
		for _, pid := range members {
			killed[pid] = true
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		if len(killed) == before && (!unsure || sweep >= execLooks) {
			return
		}
		time.Sleep(execPause)
	}
}

// find returns the family's processes, and whether another might be one.
func (f family) find() (members []int, unsure bool) {
	proc, err := os.Open("/proc")
	if err != nil {
		return nil, false
	}
	defer proc.Close()
	names, _ := proc.Readdirnames(-1)
	for _, name := range names {
		pid, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		var dir unix.Stat_t
		if session, err := unix.Getsid(pid); err == nil && session == f.leader {
			members = append(members, pid)
		} else if unix.Stat("/proc/"+name, &dir) == nil && dir.Uid == f.account.UID {
			environment, err := f.environment(name)
			unsure = unsure || err == nil && len(environment) == 0
			if bytes.Contains(environment, []byte(f.mark)) {
				members = append(members, pid)
			}
		}
	}
	return members, unsure
}

// environment reads as the family's account, since root without CAP_SYS_PTRACE may not.
func (f family) environment(pid string) ([]byte, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// These calls change one thread, and report no failure.
	gid, _ := unix.SetfsgidRetGid(int(f.account.GID))
	uid, _ := unix.SetfsuidRetUid(int(f.account.UID))
	defer func() { _, _ = unix.Setfsuid(uid), unix.Setfsgid(gid) }()
	file, err := os.Open("/proc/" + pid + "/environ")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxEnvironment))
}
