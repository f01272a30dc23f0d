package update

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/api/agentpackage"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/backoff"
)

const (
	pollInterval = time.Second
	// These are the pauses before a download is tried again, and before the updater is started again.
	stageInterval, askInterval = 10 * time.Second, 5 * time.Second
)

// Follower is the daemon's part in an update. It gets the packages, starts the updater in the host's turn, and says how far that has got.
type Follower struct {
	Store Store
	// Running is the package that was installed when this process started.
	Running        agentpackage.Name
	Mode           onboardingv1.AgentUpdate_Mode
	MinimumVersion string
	Download       Download
	StartUpdater   func(context.Context) error
}

// Report returns what the host has stored of updates. It is quick, so that a new agent's first word to the plane can have it.
func (f Follower) Report() (*onboardingv1.AgentUpdate, state.Updates) {
	report := &onboardingv1.AgentUpdate{Mode: f.Mode, Package: f.Running.String()}
	if f.Mode == onboardingv1.AgentUpdate_MODE_NOT_PACKAGED {
		return report, state.Updates{}
	}
	updates, err := f.Store.System.Dir().Updates()
	if err != nil {
		report.Problem = err.Error() + "; remove that file on the host"
	}
	report.HoldsPackage, report.OnTrial, report.Rejected, report.Rejection = f.Store.Has(f.Running), updates.Trial != nil, updates.Rejected, updates.Rejection
	report.PassedTrial = updates.Passed == f.Running.String()
	if updates.Trial != nil {
		report.Waiting = updates.Trial.Waiting
	}
	return report, updates
}

// Follow acts on an offer, which may be nil, and tells of each step until there is nothing left to do.
func (f Follower) Follow(ctx context.Context, offer *onboardingv1.AgentOffer, tell func(*onboardingv1.AgentUpdate)) {
	run := following{Follower: f, offer: offer}
	for {
		report, more := run.step(ctx)
		tell(report)
		if !more || !backoff.Sleep(ctx, pollInterval) {
			return
		}
	}
}

type following struct {
	Follower
	offer *onboardingv1.AgentOffer
	// stageErr and askErr are the outcomes of the last tries, which were made at these times.
	stageErr, askErr  error
	stagedAt, askedAt time.Time
}

func (f *following) step(ctx context.Context) (report *onboardingv1.AgentUpdate, more bool) {
	report, updates := f.Report()
	if report.GetOnTrial() {
		// Somebody may have stopped the updater, and an update must not stay half done.
		f.ask(ctx, f.goBack(updates.Trial))
		return report, true
	}
	if f.offer == nil || report.GetProblem() != "" {
		return report, f.offer != nil
	}
	change := f.offer.GetChange()
	wanted := change != "" && f.offer.GetVersion() != f.Running.Version && change != updates.Rejected
	if f.stagedAt.IsZero() || f.stageErr != nil && time.Since(f.stagedAt) >= stageInterval {
		f.stageErr, f.stagedAt = f.stage(ctx, wanted, updates.Previous), time.Now()
		report.HoldsPackage = f.Store.Has(f.Running)
	}
	_, refused := errors.AsType[Refusal](f.stageErr)
	if !wanted {
		return report, f.stageErr != nil && !refused
	}
	if refused {
		report.Problem = f.stageErr.Error()
	} else if err := cmp.Or(f.stageErr, f.obstacle()); err != nil {
		report.Waiting = err.Error()
	} else {
		report.Staged = change
	}
	if permit := f.offer.GetPermit(); permit != nil && report.GetStaged() != "" {
		f.ask(ctx, &state.UpdateRequest{Change: change, Version: f.offer.GetVersion(),
			ReadyTimeout: permit.GetReadyTimeout().AsDuration(), Soak: permit.GetSoak().AsDuration()})
		if f.askErr != nil {
			report.Waiting = "cannot start the updater: " + f.askErr.Error()
		}
	}
	return report, true
}

// goBack returns the request that ends a trial early, if the rollout has returned to the version that it began from.
func (f *following) goBack(trial *state.UpdateTrial) *state.UpdateRequest {
	if from, _ := agentpackage.Parse(trial.From); from.Version != f.offer.GetVersion() {
		return nil
	}
	return &state.UpdateRequest{Change: f.offer.GetChange(), Version: f.offer.GetVersion()}
}

// obstacle is nil once the updater is making its copies, which use up some of the room. The host would lose its turn while it installs.
func (f *following) obstacle() error {
	if _, err := os.Stat(f.Store.System.TrialDir()); err == nil {
		return nil
	}
	return f.Store.System.Obstacle(f.Running.Format)
}

// stage gets the package on offer if it is wanted, and the running one, which an undo would need.
func (f *following) stage(ctx context.Context, wanted bool, previous string) error {
	target, targetErr := f.Running.At(f.offer.GetVersion())
	if err := f.Store.Prune(f.Running.String(), target.String(), previous); err != nil {
		return err
	}
	if wanted {
		if targetErr != nil {
			return Refusal{targetErr}
		}
		if err := f.Store.System.CheckVersion(target.Version, f.MinimumVersion); err != nil {
			return err
		}
		if err := f.get(ctx, target, f.offer.GetTarget()); err != nil {
			return err
		}
	} else if f.offer.GetInstalled() == nil {
		return nil
	}
	if err := f.get(ctx, f.Running, f.offer.GetInstalled()); err != nil {
		return fmt.Errorf("the host could not undo the update: %w", err)
	}
	return nil
}

// get makes sure that the store has a verified package. The release is nil if the plane offers none.
func (f *following) get(ctx context.Context, name agentpackage.Name, release *onboardingv1.AgentRelease) error {
	if f.Store.Check(name) == nil {
		return nil
	}
	// With a copy that fails its check gone, the plane offers the package again.
	if err := f.Store.remove(name); err != nil {
		return err
	}
	if release == nil {
		return refuse("neither the host nor the plane has %s; correct the version, or add that release to the plane's --agent-release-dir", name)
	}
	return f.Store.Add(ctx, name, release, f.Download)
}

// ask starts the updater, with a request or to go on with its trial.
func (f *following) ask(ctx context.Context, request *state.UpdateRequest) {
	if time.Since(f.askedAt) < askInterval {
		return
	}
	f.askedAt, f.askErr = time.Now(), nil
	if request != nil {
		f.askErr = f.Store.System.Ask(*request)
	}
	if f.askErr == nil {
		f.askErr = f.StartUpdater(ctx)
	}
}
