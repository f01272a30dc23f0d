package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"mesh.internal/onboarding/backoff"
	"mesh.internal/onboarding/sidecar/account"
	"mesh.internal/onboarding/sidecar/logfile"
)

const (
	childFirstBackoff = 100 * time.Millisecond
	childMaxBackoff   = 30 * time.Second
	// adoptedPoll is how often to look at a sidecar that an earlier agent started, whose exit no wait can tell.
	adoptedPoll = 250 * time.Millisecond
)

// Child runs the sidecar as a child in a session of its own, away from root's terminal. It knows
// its sidecar by the name in argv[0], which unlike a pid file is there from the first instant.
type Child struct{ finder }

// NewChild returns the runner of the slot that has a directory.
func NewChild(slotDir string, sidecar account.Account) Child {
	name := nameIn(slotDir)
	return Child{finder{name: name, uid: sidecar.UID, matches: func(_ int, args []string) bool { return args[0] == name }}}
}

// Running implements Runner.
func (c Child) Running(context.Context) (bool, error) {
	process, err := c.find()
	return process.PID != 0, err
}

// Supervise implements Runner.
func (c Child) Supervise(ctx context.Context, launch Launch, observe func(Process)) error {
	process, err := c.find()
	if err != nil {
		return err
	}
	for retries := 0; ctx.Err() == nil; retries++ {
		var failure error
		if process.PID != 0 {
			observe(process)
			c.awaitExit(ctx, process.PID, adoptedPoll)
			failure = &Exit{Status: "exited", Output: c.Output(ctx, launch, process.Started)}
		} else {
			process, failure = c.run(ctx, launch, observe)
		}
		if ctx.Err() != nil {
			break
		}
		if process.PID != 0 {
			killGroup(process.PID)
			if time.Since(process.Started) > childMaxBackoff {
				retries = 0
			}
		}
		process = Process{}
		observe(Process{Failure: failure})
		backoff.Sleep(ctx, backoff.Delay(retries, childFirstBackoff, childMaxBackoff))
	}
	return nil //nolint:nilerr // The end of ctx is no failure.
}

// run starts a sidecar, and returns it with the cause of its exit.
func (c Child) run(ctx context.Context, launch Launch, observe func(Process)) (Process, error) {
	cmd := &exec.Cmd{
		Path: launch.Path, Args: append([]string{c.name}, launch.Args...), Env: launch.Env, Dir: launch.Dir,
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Credential: launch.Account.Credential()},
	}
	// File times come from a clock that runs a tick behind.
	started := time.Now().Add(-10 * time.Millisecond)
	if err := start(cmd, launch); err != nil {
		return Process{}, fmt.Errorf("cannot start the sidecar: %w", err)
	}
	process := Process{PID: cmd.Process.Pid, Started: started}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	observe(process)
	select {
	case <-ctx.Done():
		return process, ctx.Err()
	case err := <-exited:
		return process, &Exit{Status: fmt.Sprint("ended with ", cmp.Or(err, errors.New("exit status 0"))), Output: c.Output(ctx, launch, started)}
	}
}

func start(cmd *exec.Cmd, launch Launch) error {
	streams := []*os.File{os.Stdout, os.Stderr}
	for i, name := range []string{launch.Stdout, launch.Stderr} {
		var err error
		switch {
		case logfile.Named(name):
			if streams[i], err = logfile.Open(name); err != nil {
				return err
			}
			defer streams[i].Close()
		case name == os.DevNull:
			if streams[i], err = os.OpenFile(name, os.O_WRONLY, 0); err != nil {
				return err
			}
			defer streams[i].Close()
		default:
			launch.Account.ShareLog(streams[i])
		}
	}
	cmd.Stdout, cmd.Stderr = streams[0], streams[1]
	return cmd.Start()
}

// Stop implements Runner.
func (c Child) Stop(ctx context.Context, timeout time.Duration) error {
	process, err := c.find()
	if process.PID == 0 {
		return err
	}
	// Only pilot-agent is told, so that it can drain Envoy.
	if err := syscall.Kill(process.PID, syscall.SIGTERM); err != nil && !errors.Is(err, syscall.ESRCH) {
		return fmt.Errorf("cannot stop the sidecar: %w", err)
	}
	draining, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	c.awaitExit(draining, process.PID, 5*time.Millisecond)
	if ctx.Err() == nil {
		killGroup(process.PID)
		c.awaitExit(ctx, process.PID, 5*time.Millisecond)
	}
	return ctx.Err()
}

// Kill implements Runner.
func (c Child) Kill(_ context.Context, pid int) error {
	if c.is(pid) {
		killGroup(pid)
	}
	return nil
}

// CheckRoom implements Runner.
func (Child) CheckRoom(_ context.Context, pid int) error {
	return checkMemory(pid, availableMemory(), "the host")
}
