package probe

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"mesh.internal/onboarding/lab/programs"
)

// dropPtrace takes from the test's thread a capability that the agent's unit lacks. The thread ends with the test.
func dropPtrace(t *testing.T) {
	t.Helper()
	runtime.LockOSThread()
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	programs.Check(t, unix.Capget(&header, &sets[0]))
	sets[0].Effective &^= 1 << unix.CAP_SYS_PTRACE
	programs.Check(t, unix.Capset(&header, &sets[0]))
}

func TestABystanderOfTheSameAccountIsSpared(t *testing.T) {
	options := execOptions(t)
	bystander := exec.Command("cat")
	bystander.SysProcAttr = &syscall.SysProcAttr{Credential: options.Account.Credential()}
	input, err := bystander.StdinPipe()
	programs.Check(t, err)
	programs.Check(t, bystander.Start())
	expect(t, command("true"), options, "")
	input.Close()
	programs.Check(t, bystander.Wait())
}

func TestNoProcessOutlivesItsProbe(t *testing.T) {
	// Each script prints the pid of a process that has left the probe's process group.
	const stray = `sh -c 'echo $$; exec sleep 600 >/dev/null 2>&1'`
	for name, c := range map[string]struct {
		script, failure string
		timeout         uint32
	}{
		"timeout(1), hung":     {"timeout 600 " + stray + " && echo ok", "timeout", 3},
		"a session, hung":      {"setsid " + stray + " && echo ok", "timeout", 3},
		"an orphaned session":  {"echo $(setsid " + stray + " &); exit 1", "exit status 1", 0},
		"an empty environment": {"env -i timeout 600 " + stray + " && echo ok", "timeout", 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dropPtrace(t)
			spec := command("sh", "-c", c.script)
			spec.TimeoutSeconds = c.timeout
			message := expect(t, spec, execOptions(t), c.failure).Message
			pid, err := strconv.Atoi(strings.Split(message+`"`, `"`)[1])
			if err != nil {
				t.Fatalf("no pid in %s", message)
			}
			for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(10 * time.Millisecond) {
				if line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); len(line) == 0 {
					return
				}
				if time.Now().After(deadline) {
					_ = syscall.Kill(pid, syscall.SIGKILL)
					t.Fatalf("process %d outlived its probe", pid)
				}
			}
		})
	}
}
