// Package updater installs another version of the agent, watches it, and puts the old one back if it fails.
// It runs in a unit of its own with no network. It stores each step before it takes it, so that it can go on after a power cut.
package updater

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/agent/task"
	"mesh.internal/onboarding/agent/update"
	"mesh.internal/onboarding/backoff"
)

const (
	pollInterval = 500 * time.Millisecond
	// installTries covers a lock that another program took and gave up again while the package manager ran.
	installTries = 3
	// maxInterruptions ends a trial that may itself be what keeps rebooting the host.
	maxInterruptions = 3
)

// Machine is the package manager and systemd.
type Machine interface {
	// Install installs a package file, and does not restart the agent.
	Install(ctx context.Context, path string) error
	// RestartAgent has the agent hand over to the installed one, and counts crashes from zero.
	RestartAgent(ctx context.Context) error
	// KillAgent gives a faulty agent no chance to touch the sidecar. systemd then starts the installed one.
	KillAgent(ctx context.Context) error
	Crashed(ctx context.Context) bool
	Status(ctx context.Context) (control.Status, error)
}

// Updater carries out one update.
type Updater struct {
	System update.System
	// State is the daemon's directory.
	State state.Dir
	// Program is the running updater's own file.
	Program string
	// Allowed says whether the host's owner allows updates, and returns the lowest version if the owner has set one.
	Allowed func() (minimumVersion string, err error)
	Machine Machine
	Log     *slog.Logger

	updates state.Updates
}

// Run goes on with the stored trial, or else takes the daemon's request. After an error it must be run again.
func (u *Updater) Run(ctx context.Context) error {
	request, requestErr := u.System.TakeRequest()
	var err error
	if u.updates, err = u.System.Dir().Updates(); err != nil {
		return err
	}
	switch {
	case u.updates.Trial != nil:
		u.resume()
	case request != nil && requestErr == nil:
		err = u.begin(ctx, *request)
	default:
		err = requestErr
	}
	for err == nil && u.updates.Trial != nil {
		err = u.step(ctx)
		u.saveIfPossible()
	}
	if err != nil {
		return err
	}
	// Until the outcome is stored, another run would take the last step again.
	task.Retry(ctx, 10*time.Second, u.save)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return u.removeCopies()
}

func (u *Updater) save() error { return u.System.Dir().SaveUpdates(u.updates) }

// saveIfPossible is for the steps of a trial, since a full disk must not keep a faulty agent in place.
func (u *Updater) saveIfPossible() {
	if err := u.save(); err != nil {
		u.Log.Warn("cannot store the update's state", "error", err)
	}
}

func (u *Updater) resume() {
	trial := u.updates.Trial
	u.Log.Info("going on with an update that was interrupted", "package", trial.To, "step", trial.Step)
	trial.Interruptions++
	if trial.Interruptions > maxInterruptions && trial.Step != state.UpdateUndo {
		u.reject(fmt.Errorf("the update was interrupted %d times, as by reboots", trial.Interruptions))
	}
	u.saveIfPossible()
}

// step takes the trial's next step. An error leaves the trial where it was.
func (u *Updater) step(ctx context.Context) error {
	trial := u.updates.Trial
	var failure error
	switch trial.Step {
	case state.UpdateInstall:
		u.Log.Info("installing an agent", "package", trial.To)
		failure = u.install(ctx, trial.To)
		if failure == nil {
			failure = u.Machine.RestartAgent(ctx)
		}
		if failure == nil {
			trial.Step = state.UpdateWatch
		}
	case state.UpdateWatch:
		failure = u.watch(ctx)
		if failure == nil {
			u.Log.Info("the new agent has passed its trial", "package", trial.To)
			u.updates = state.Updates{Passed: trial.To, Previous: trial.From}
		}
	default:
		return u.undo(ctx)
	}
	switch {
	case failure == nil:
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(failure, errGoBack):
		u.Log.Info("undoing an update", "package", trial.To, "reason", failure)
		trial.Step = state.UpdateUndo
	default:
		u.reject(failure)
	}
	return nil
}

func (u *Updater) reject(reason error) {
	trial := u.updates.Trial
	u.Log.Warn("undoing an update", "package", trial.To, "reason", reason)
	trial.Step, u.updates.Rejected, u.updates.Rejection = state.UpdateUndo, trial.Change, reason.Error()
}

func (u *Updater) undo(ctx context.Context) error {
	trial := u.updates.Trial
	if installed := u.System.Installed().String(); installed != "" && installed != trial.From && installed != trial.To {
		u.Log.Info("somebody has installed another agent meanwhile, which stays", "package", installed)
		u.updates.Trial = nil
		return nil
	}
	switch err := u.install(ctx, trial.From); {
	case err == nil:
	case ctx.Err() == nil && u.System.Installed().String() == trial.From:
		// The package manager cannot work here, as with a read-only /usr. A trial that never ended would hold up the group's other changes.
		u.updates.Rejection += "; the old agent is in place, but installing its package again failed too, so check the host's package manager"
	default:
		u.noteWaiting(fmt.Errorf("cannot put the old agent back yet: %w", err))
		return err
	}
	if err := u.Machine.KillAgent(ctx); err != nil {
		return err
	}
	// This is the old agent's own program, so what it cannot read the old agent cannot either.
	restored, err := u.State.RestoreUnreadable(u.backup())
	if err != nil {
		return err
	}
	u.Log.Info("the old agent is back", "package", trial.From, "restoredFiles", restored)
	u.updates.Trial = nil
	return nil
}

// install waits for the package manager's lock for as long as it takes.
func (u *Updater) install(ctx context.Context, file string) (err error) {
	for try := 0; try < installTries; {
		lock := u.System.HeldLock(formatOf(file))
		u.noteWaiting(lock)
		if lock == nil {
			if err = u.Machine.Install(ctx, u.copyOf(file)); err == nil {
				return nil
			}
			try++
		}
		if !backoff.Sleep(ctx, 2*pollInterval) {
			return cmp.Or(err, ctx.Err())
		}
	}
	return err
}

// noteWaiting stores what the trial waits for, which is nothing for nil, so that the rollout can say so.
func (u *Updater) noteWaiting(reason error) {
	trial, text := u.updates.Trial, ""
	if reason != nil {
		text = reason.Error()
	}
	if text != trial.Waiting {
		trial.Waiting = text
		u.Log.Info("what the update waits for has changed", "reason", text)
		u.saveIfPossible()
	}
}
