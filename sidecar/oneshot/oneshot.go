// Package oneshot runs a short command without privileges, and leaves none of its processes behind.
package oneshot

import (
	"context"
	"crypto/rand"
	"errors"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"mesh.internal/onboarding/sidecar/account"
)

// Command is a program to run once, in the root directory.
type Command struct {
	Path string
	// Args starts with the program's name. Env is not added to the agent's.
	Args, Env []string
	Account   account.Account
	// MaxOutput is how many bytes are kept of the two streams together.
	MaxOutput int
}

// Run returns the start of what the command wrote. If ctx ends first, the error is that of ctx.
func (c Command) Run(ctx context.Context) (output string, err error) {
	credential := c.Account.Credential()
	if credential != nil && credential.Uid == 0 {
		return "", errors.New("it would run as root")
	}
	written, mark := &head{limit: c.MaxOutput}, "ONBOARDING_RUN_ID="+rand.Text()
	cmd := &exec.Cmd{
		Path: c.Path, Args: c.Args, Dir: "/", Env: append([]string{mark}, c.Env...), Stdout: written, Stderr: written,
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Credential: credential},
		// A descendant that got away must not hold the caller up by its pipe.
		WaitDelay: time.Second,
	}
	if err := cmd.Start(); err != nil {
		return "", err
	}
	inTime := awaitExit(ctx, cmd.Process.Pid)
	// The leader is not reaped yet, so the ids of its group and session cannot have been reused.
	family{leader: cmd.Process.Pid, account: c.Account, mark: mark}.kill()
	switch err = cmd.Wait(); {
	case !inTime:
		err = ctx.Err()
	case errors.Is(err, exec.ErrWaitDelay):
		err = nil
	}
	return strings.TrimSpace(string(written.data)), err
}

// head keeps the first bytes written to it.
type head struct {
	data  []byte
	limit int
}

func (h *head) Write(p []byte) (int, error) {
	h.data = append(h.data, p[:min(len(p), h.limit-len(h.data))]...)
	return len(p), nil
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
