package probe

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	searchPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	maxOutput  = 256
)

// commandError is a command's failure, with the start of what it wrote.
type commandError struct {
	error
	output string
}

// head keeps the first maxOutput bytes written to it.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), maxOutput-len(*h))]...)
	return len(p), nil
}

func checkCommand(ctx context.Context, command []string, options Options) error {
	credential := options.Account.Credential()
	switch {
	case !options.AllowExec:
		return errors.New("this host runs no commands for probes; use an HTTP, TCP or gRPC probe, or set probe.allowExec in the AgentConfiguration")
	case credential != nil && credential.Uid == 0:
		return errors.New("it would run as root")
	case len(command) == 0:
		return errors.New("it has no command")
	}
	path, err := lookPath(command[0])
	if err != nil {
		return err
	}
	var output head
	cmd := &exec.Cmd{
		Path: path, Args: command, Dir: "/", Env: []string{"PATH=" + searchPath}, Stdout: &output, Stderr: &output,
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Credential: credential},
		// A descendant that left the group must not hold the probe up by its pipe.
		WaitDelay: time.Second,
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	inTime := awaitExit(ctx, cmd.Process.Pid)
	// The leader is not reaped yet, so the group's id cannot have been reused.
	_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
	err = cmd.Wait()
	switch {
	case !inTime:
		err = errTimeout
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return nil
	}
	return &commandError{error: err, output: strings.TrimSpace(string(output))}
}

// awaitExit reports whether the process ended before ctx did. It does not reap it.
func awaitExit(ctx context.Context, pid int) bool {
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		for errors.Is(unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
			continue
		}
	}()
	select {
	case <-exited:
		return true
	case <-ctx.Done():
		return false
	}
}

// lookPath searches the command's PATH, not the agent's.
func lookPath(name string) (string, error) {
	dirs := filepath.SplitList(searchPath)
	if strings.Contains(name, "/") {
		dirs = []string{"/"}
	}
	for _, dir := range dirs {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("there is no program %q; give its full path, and each argument as an item of its own, since the command is not given to a shell", name)
}
