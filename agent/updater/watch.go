package updater

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/api/agentpackage"
	"mesh.internal/onboarding/backoff"
)

// errGoBack ends a trial with nothing held against the new agent.
var errGoBack = errors.New("the rollout has gone back to the old version")

// watch returns nil if the new agent is well at the end of its soak, has not crashed, and was never unwell for as long as the ready timeout.
func (u *Updater) watch(ctx context.Context) error {
	trial := u.updates.Trial
	from, _ := agentpackage.Parse(trial.From)
	lastWell, soakEnd := time.Now(), time.Time{}
	for {
		if request, _ := u.System.TakeRequest(); request != nil && request.Version == from.Version {
			return errGoBack
		}
		if u.Machine.Crashed(ctx) {
			return fmt.Errorf("agent %s crashed; see `journalctl -u onboarding-agent` on the host, or `onboarding-plane logs`", trial.Version)
		}
		status, err := u.Machine.Status(ctx)
		if err == nil {
			err = checkWell(trial, status)
		}
		now := time.Now()
		switch {
		case err != nil && now.Sub(lastWell) >= trial.ReadyTimeout:
			return fmt.Errorf("agent %s was not linked and well within %s: %w", trial.Version, trial.ReadyTimeout, err)
		case err != nil:
		case soakEnd.IsZero():
			lastWell, soakEnd = now, now.Add(trial.Soak)
		case now.Before(soakEnd):
			lastWell = now
		default:
			return nil
		}
		if !backoff.Sleep(ctx, pollInterval) {
			return ctx.Err()
		}
	}
}

// checkWell says how a status is worse than the one before the update.
func checkWell(trial *state.UpdateTrial, status control.Status) error {
	if status.Update.Package != trial.To {
		return errors.New("the running agent is not the new one")
	}
	linked := false
	for _, workload := range status.Each() {
		name, prefix := workload.WorkloadName(), ""
		if name != "" {
			prefix = "workload " + name + ": "
		}
		switch {
		case !workload.Link.Connected && slices.Contains(trial.Linked, name):
			return fmt.Errorf("%sit has no link to the plane: %s", prefix, cmp.Or(workload.Link.Error, workload.Verdict))
		case !workload.Serving && !workload.Cordoned && slices.Contains(trial.Serving, name):
			return fmt.Errorf("%sit no longer serves: %s", prefix, workload.Verdict)
		}
		linked = linked || workload.Link.Connected
	}
	// An agent with no link could never be updated again.
	if !linked {
		return errors.New("it has no link to the plane")
	}
	return nil
}
