package sidecar

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/agent/task"
	"mesh.internal/onboarding/sidecar/bootfiles"
	"mesh.internal/onboarding/sidecar/runner"
	"mesh.internal/onboarding/sidecar/versions"
)

// Program is what a sidecar runs, beside its deployment.
type Program struct {
	Binary versions.Sidecar
	// Allocate has istiod match a ServiceEntry by an address that it makes up. A change counts from the next start.
	Allocate bool
	// Beside says that another sidecar is the one in use.
	Beside bool
	// Renew makes the runner take the launch again whenever it changes.
	Renew int
}

// Run keeps the process running. It calls lost whenever the process is down and its program has gone from the disk.
func (s *Sidecar) Run(deployment *state.Deployment, program Program, lost func()) {
	files := s.files(deployment)
	s.started = true
	s.slot.Tasks.Keep(processTask, fmt.Sprint(s.number, program), func(ctx context.Context, post task.Post) {
		observe := func(process runner.Process) {
			_, err := os.Stat(program.Binary.PilotAgent)
			post(func() {
				s.observe(process)
				if process.PID == 0 && errors.Is(err, fs.ErrNotExist) {
					lost()
				}
			})
		}
		task.Retry(ctx, 30*time.Second, func() error {
			launch, err := files.Launch(deployment.Config.BootConfig, program.Binary, program.Allocate)
			launch.Beside = program.Beside
			if err == nil {
				err = s.slot.Runner.Supervise(ctx, launch, observe)
			}
			if err != nil {
				observe(runner.Process{Failure: err})
			}
			return err
		})
	})
}

func (s *Sidecar) observe(process runner.Process) {
	now := &s.state
	if process.Failure != nil || now.Process.PID != 0 && now.Process.PID != process.PID {
		now.Crashes++
	}
	if exit, ok := errors.AsType[*runner.Exit](process.Failure); ok {
		if s.killedFor != "" {
			process.Failure = errors.New("the agent restarted the sidecar: " + s.killedFor)
		}
		now.LastExit = &control.Exit{At: time.Now().UTC().Truncate(time.Second), Reason: process.Failure.Error(), Output: exit.Output.Tail()}
	}
	if now.Process.PID != process.PID {
		now.Readiness = nil
		if process.PID != 0 {
			s.killedFor = ""
		}
	}
	now.Process = process
}

// Kill ends a process that is stuck, so that Run starts another.
func (s *Sidecar) Kill(pid int) {
	if readiness := s.state.Readiness; readiness != nil {
		s.killedFor = readiness.Problem
	}
	s.slot.Tasks.Keep(killTask, fmt.Sprint(s.number, pid), func(ctx context.Context, _ task.Post) {
		task.Retry(ctx, 5*time.Second, func() error { return s.slot.Runner.Kill(ctx, pid) })
	})
}

// Stop drains the process, and with erase then removes its certificate. It tries until it
// succeeds or the slot's next sidecar runs, and reports each outcome. The drain ends by latest, unless that is the zero time.
func (s *Sidecar) Stop(deployment *state.Deployment, erase bool, latest time.Time, report func(error)) {
	timeout := runner.DefaultStopTimeout
	if deployment != nil {
		timeout = bootfiles.StopTimeout(deployment.Config.BootConfig)
	}
	if !latest.IsZero() {
		timeout = min(timeout, time.Until(latest))
	}
	s.slot.Tasks.End(readinessTask, filesTask, killTask, policyTask)
	s.slot.Tasks.Keep(processTask, fmt.Sprint("stop", s.number, erase, latest), func(ctx context.Context, post task.Post) {
		task.Retry(ctx, 5*time.Second, func() error {
			err := s.slot.Runner.Stop(ctx, timeout)
			if err == nil && erase {
				err = bootfiles.Erase(s.slot.Dir)
			}
			post(func() { report(err) })
			return err
		})
	})
}
