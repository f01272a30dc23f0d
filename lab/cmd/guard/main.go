// Command guard runs a program and sees to it that neither the program nor
// anything it starts outlives the guard's parent, however the parent ends.
//
// Each byte read from descriptor 3 is a signal for the program, and the end of
// that pipe kills every descendant. Descriptor 4 gets two lines: the program's
// process id and then its exit code. The guard exits with its last descendant.
package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func main() {
	syscall.CloseOnExec(3)
	syscall.CloseOnExec(4)
	if err := guard(os.Args[1:], os.NewFile(3, "orders"), os.NewFile(4, "reports")); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// guard signals and reaps from one goroutine, so a process id that it signals
// is always that of its own unreaped child and cannot have been reused.
func guard(command []string, orderPipe, reports *os.File) error {
	if len(command) == 0 {
		return errors.New("usage: guard PROGRAM [ARGUMENT...]")
	}
	// Orphans, such as the sidecar of a killed agent, become our children.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("cannot become a subreaper: %w", err)
	}
	exits, ended := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	signal.Notify(ended, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	program, err := syscall.ForkExec(command[0], command, &syscall.ProcAttr{
		Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setpgid: true},
	})
	if err != nil {
		return fmt.Errorf("cannot run %s: %w", command[0], err)
	}
	fmt.Fprintln(reports, program)

	orders := make(chan syscall.Signal)
	go func() {
		for order := make([]byte, 1); ; orders <- syscall.Signal(order[0]) {
			if _, err := orderPipe.Read(order); err != nil {
				ended <- syscall.SIGHUP
				return
			}
		}
	}()
	var killing <-chan time.Time
	for {
		select {
		case order := <-orders:
			if program != 0 {
				_ = syscall.Kill(program, order)
			}
		case <-ended:
			killing = time.Tick(10 * time.Millisecond)
		case <-killing:
			for _, child := range children() {
				_ = syscall.Kill(child, syscall.SIGKILL)
			}
		case <-exits:
		}
		for {
			var status syscall.WaitStatus
			pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
			if errors.Is(err, syscall.ECHILD) {
				return nil
			}
			if pid <= 0 {
				break
			}
			if pid == program {
				fmt.Fprintln(reports, exitCode(status))
				program = 0
			}
		}
	}
}

// exitCode follows the shell's convention for a death by signal.
func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

func children() []int {
	var pids []int
	self := strconv.Itoa(os.Getpid())
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// The line is "PID (NAME) STATE PARENT ...", and NAME may hold anything.
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
		if len(fields) > 1 && string(fields[1]) == self {
			pids = append(pids, pid)
		}
	}
	return pids
}
