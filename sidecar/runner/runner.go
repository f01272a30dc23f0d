// Package runner keeps the sidecar's process running, as a child or as a
// systemd unit. Either way the process outlives the agent, and the next agent
// adopts it.
package runner

import (
	"context"
	"time"

	"mesh.internal/onboarding/sidecar/account"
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
}

// Process is the state of the sidecar's process.
type Process struct {
	// PID is 0 while the sidecar is down.
	PID     int
	Started time.Time
	// Failure says why a sidecar that should be running is not.
	Failure error
}

// Runner supervises one sidecar.
type Runner interface {
	// Running reports whether a sidecar, started by this agent or an earlier one, is alive.
	Running(ctx context.Context) (bool, error)
	// Supervise adopts a running sidecar or starts one from launch, restarts
	// it with backoff, and calls observe at each change of its process. It
	// returns when ctx ends, and leaves the sidecar running.
	Supervise(ctx context.Context, launch Launch, observe func(Process)) error
	// Stop asks the sidecar to drain and waits for it to exit. It is called
	// only while Supervise is not running, and succeeds if there is no sidecar.
	Stop(ctx context.Context) error
}
