package agent

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/service"
)

// repeatInterval is how long a fault that comes and goes is not logged again.
const repeatInterval = time.Minute

// journal logs changes of the status, so that a lasting fault is one line.
type journal struct {
	last control.Status
	// faults holds when each was last logged.
	faults map[string]time.Time
}

// journals has one for each workload, or under "" that of a whole host.
type journals map[string]*journal

func (all journals) note(log *slog.Logger, unit service.Service, now control.Status) {
	before := maps.Clone(all)
	clear(all)
	whole := cmp.Or(before[""], new(journal))
	if now.Verdict != whole.last.Verdict {
		unit.Status(now.Verdict)
	}
	all[""] = whole
	if len(now.Workloads) == 0 {
		whole.note(log, now)
		return
	}
	whole.last = now
	for _, each := range now.Workloads {
		name := each.WorkloadName()
		all[name] = cmp.Or(before[name], new(journal))
		all[name].note(log.With("workload", name), each)
	}
}

func (j *journal) note(log *slog.Logger, now control.Status) {
	if now.Link.Connected && !j.last.Link.Connected {
		log.Info("linked to the plane", "host", now.Host, "group", now.Group, "replica", now.Link.Replica)
	}
	j.noteDetails(log, now)
	if now.Verdict != j.last.Verdict {
		cause, _ := now.Checks.Cause()
		if cause.State != check.Broken || cause.Message != now.Verdict {
			log.Info("the status has changed", "status", now.Verdict, "phase", now.Phase)
		} else if j.isNews(now.Verdict) {
			log.Warn("the host does not serve", "cause", now.Verdict, "check", now.Check, "fix", now.Fix)
		}
	}
	if was, is := j.last.Sidecar, now.Sidecar; was.Starting != is.Starting {
		switch {
		case is.Starting != "":
			log.Info("a new sidecar is starting beside the old one", "version", is.Starting)
		case is.SwapProblem != "":
			log.Warn("the new sidecar did not take over", "cause", is.SwapProblem)
		case is.PID != was.PID:
			log.Info("the new sidecar has taken over", "version", is.Version, "pid", is.PID)
		}
	}
	for _, warning := range now.Warnings {
		if !slices.Contains(j.last.Warnings, warning) && j.isNews(warning) {
			log.Warn("the host has a new warning", "warning", warning)
		}
	}
	j.last = now
}

// noteDetails logs each step of the host, for --log-level=debug.
func (j *journal) noteDetails(log *slog.Logger, now control.Status) {
	if !log.Enabled(context.Background(), slog.LevelDebug) {
		return
	}
	if now.Phase != j.last.Phase {
		log.Debug("the phase has changed", "from", j.last.Phase, "to", now.Phase)
	}
	for _, result := range now.Checks {
		unchanged := func(old check.Result) bool { return old.Name == result.Name && old.State == result.State }
		if !slices.ContainsFunc(j.last.Checks, unchanged) {
			log.Debug("a check has changed", "check", result.Name, "state", result.State, "detail", result.Message)
		}
	}
}

func (j *journal) isNews(fault string) bool {
	for old, at := range j.faults {
		if time.Since(at) > repeatInterval {
			delete(j.faults, old)
		}
	}
	if _, logged := j.faults[fault]; logged {
		return false
	}
	if j.faults == nil {
		j.faults = map[string]time.Time{}
	}
	j.faults[fault] = time.Now()
	return true
}
