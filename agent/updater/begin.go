package updater

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/agent/update"
	"mesh.internal/onboarding/api/agentpackage"
)

// The plane sets a trial's times, and must not be able to keep a faulty agent in place for ever.
const maxReadyTimeout, maxSoak = 30 * time.Minute, 24 * time.Hour

// begin checks a request and stores its trial. It changes nothing outside the updater's directory.
func (u *Updater) begin(ctx context.Context, request state.UpdateRequest) error {
	from := u.System.Installed()
	if request.Version == from.Version || request.Change == u.updates.Rejected {
		return nil
	}
	status, err := u.Machine.Status(ctx)
	if err = errors.Join(err, u.System.Obstacle(from.Format)); err != nil {
		// The daemon asks again for as long as it has the turn.
		u.Log.Info("the update waits", "reason", err)
		return nil
	}
	to, err := u.prepare(from, request.Version)
	if err != nil {
		u.Log.Warn("refusing an update", "version", request.Version, "reason", err)
		u.updates.Rejected, u.updates.Rejection = request.Change, "the updater installed nothing: "+err.Error()
		return u.save()
	}
	request.ReadyTimeout, request.Soak = min(request.ReadyTimeout, maxReadyTimeout), min(request.Soak, maxSoak)
	trial := &state.UpdateTrial{UpdateRequest: request, From: from.String(), To: to.String(), Step: state.UpdateInstall}
	for _, workload := range status.Each() {
		if workload.Link.Connected {
			trial.Linked = append(trial.Linked, workload.WorkloadName())
		}
		if workload.Serving {
			trial.Serving = append(trial.Serving, workload.WorkloadName())
		}
	}
	u.updates.Trial = trial
	return u.save()
}

// prepare repeats every check of the daemon's, on copies that the daemon cannot change, and keeps all that an undo needs.
func (u *Updater) prepare(from agentpackage.Name, version string) (agentpackage.Name, error) {
	to, err := from.At(version)
	if err != nil {
		return to, err
	}
	minimum, err := u.Allowed()
	if err != nil {
		return to, err
	}
	if err := u.System.CheckVersion(version, minimum); err != nil {
		return to, err
	}
	if err := errors.Join(u.removeCopies(), os.MkdirAll(u.System.TrialDir(), 0o700)); err != nil {
		return to, err
	}
	store := update.Store{System: u.System, Dir: u.State.AgentPackages()}
	for _, name := range []agentpackage.Name{to, from} {
		if err := store.CopyVerified(name, u.copyOf(name.String())); err != nil {
			return to, err
		}
	}
	return to, errors.Join(u.State.BackUp(u.backup()), u.copyProgram())
}

// copyProgram keeps this updater for the unit to run after a reboot, when the installed one may be the faulty one.
func (u *Updater) copyProgram() error {
	program, err := os.ReadFile(u.Program)
	if err != nil {
		return err
	}
	if err := renameio.WriteFile(u.copyOf("updater"), program, 0o700, renameio.WithTempDir(u.System.TrialDir())); err != nil {
		return err
	}
	dir, err := os.Open(u.System.TrialDir())
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// copyOf returns the path of a file that lasts for one trial.
func (u *Updater) copyOf(file string) string {
	return filepath.Join(u.System.TrialDir(), file)
}

func (u *Updater) backup() state.Dir { return state.Dir(u.copyOf("state")) }

func (u *Updater) removeCopies() error { return os.RemoveAll(u.System.TrialDir()) }

func formatOf(file string) string { return strings.TrimPrefix(filepath.Ext(file), ".") }
