// Package runner keeps the sidecar's process running, as a child or as a
// systemd unit. Either way the process outlives the agent, and the next agent
// adopts it.
package runner

import (
	"context"
	"time"

	"mesh.internal/onboarding/sidecar/account"
	"mesh.internal/onboarding/sidecar/output"
)

// Launch is how to start the sidecar.
type Launch struct {
	Path    string          `json:"path"`
	Args    []string        `json:"args"`
	Env     []string        `json:"env"`
	Dir     string          `json:"dir"`
	Account account.Account `json:"account"`
	// The files for the sidecar's output. Empty means the agent's own, or the journal.
	Stdout string `json:"stdout,omitempty"`
	Stderr string `json:"stderr,omitempty"`
	// StopTimeout is the longest drain.
	StopTimeout time.Duration `json:"-"`
	// Name is the process's argv[0], by which its runner knows it. The runner sets it.
	Name string `json:"name,omitempty"`
	// Scratch are directories to keep in memory, if the runner can.
	Scratch []string `json:"-"`
	// Beside says that another sidecar is the one in use.
	Beside bool `json:"-"`
}

// SlotPrefix starts the name of the directory of each slot but the first.
const SlotPrefix = "swap-"

// DefaultStopTimeout is the longest drain unless the proxy config asks for more. The sidecar's unit has the same.
const DefaultStopTimeout = 90 * time.Second

// Process is the state of the sidecar's process.
type Process struct {
	// PID is 0 while the sidecar is down.
	PID     int
	Started time.Time
	// Failure says why a sidecar that should be running is not.
	Failure error
}

// Runner supervises the sidecar of one slot.
type Runner interface {
	// Running reports whether a sidecar, started by this agent or an earlier one, is alive.
	Running(ctx context.Context) (bool, error)
	// Supervise adopts a running sidecar or starts one from launch, restarts
	// it with backoff, and calls observe at each change of its process. It
	// returns when ctx ends, and leaves the sidecar running.
	Supervise(ctx context.Context, launch Launch, observe func(Process)) error
	// Stop asks the sidecar to drain and waits for it to exit. It is called
	// only while Supervise is not running, and succeeds if there is no sidecar.
	// After the timeout, which is that of the Launch, it kills the sidecar.
	Stop(ctx context.Context, timeout time.Duration) error
	// Kill ends a sidecar at once, if it is still that process. Supervise then starts another.
	Kill(ctx context.Context, pid int) error
	// AwaitEnd returns once there is no sidecar, or ctx has ended. It starts none.
	AwaitEnd(ctx context.Context) error
	// End kills the sidecar, if there is one, and waits until it has gone. It is called only while Supervise is not running.
	End(ctx context.Context) error
	// CheckRoom returns why a second sidecar could not run beside a process, which may be 0.
	CheckRoom(ctx context.Context, pid int) error
	// Output returns the end of what the sidecar has written since it was started.
	Output(ctx context.Context, launch Launch, started time.Time) output.Lines
}
