package update_test

import (
	"context"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/agent/update"
	"mesh.internal/onboarding/agent/update/updatetest"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

type host struct {
	update.Follower
	t      *testing.T
	key    updatetest.Key
	starts int
}

func newHost(t *testing.T) *host {
	h := &host{t: t, key: updatetest.NewKey(t)}
	h.Follower = update.Follower{
		Store: update.Store{System: updatetest.NewSystem(t, "1.0.0", h.key), Dir: t.TempDir()}, Running: updatetest.Name("1.0.0"),
		Mode: onboardingv1.AgentUpdate_MODE_ON, Download: updatetest.Serve("0.9.0", "1.0.0", "1.1.0"),
		StartUpdater: func(context.Context) error { h.starts++; return nil },
	}
	return h
}

func (h *host) offer(version string) *onboardingv1.AgentOffer {
	return &onboardingv1.AgentOffer{
		Change: version + "#0", Version: version, Target: h.key.Release(updatetest.Name(version)), Installed: h.key.Release(h.Running), Permit: new(onboardingv1.AgentPermit),
	}
}

// follow returns the host's last word after a minute.
func (h *host) follow(offer *onboardingv1.AgentOffer) (last *onboardingv1.AgentUpdate) {
	ctx, cancel := context.WithTimeout(h.t.Context(), time.Minute)
	defer cancel()
	h.Follow(ctx, offer, func(report *onboardingv1.AgentUpdate) { last = report })
	return last
}

func TestUpdaterIsStartedOnlyForAVerifiedPackageInTheHostsTurn(t *testing.T) {
	type offer = onboardingv1.AgentOffer
	for what, test := range map[string]struct {
		edit             func(*host, *offer)
		staged, starts   bool
		problem, waiting string
	}{
		"in its turn":           {edit: func(*host, *offer) {}, staged: true, starts: true},
		"before its turn":       {edit: func(_ *host, o *offer) { o.Permit = nil }, staged: true},
		"too old":               {edit: func(h *host, o *offer) { o.Version, o.Target = "0.9.0", h.offer("0.9.0").Target }, problem: "too old"},
		"a path as the version": {edit: func(_ *host, o *offer) { o.Version = "2/../../x" }, problem: "is not the name of a package"},
		"unknown to the plane":  {edit: func(_ *host, o *offer) { o.Target = nil }, problem: "neither the host nor the plane has onboarding-agent_1.1.0"},
		"no way back":           {edit: func(_ *host, o *offer) { o.Installed = nil }, problem: "could not undo the update"},
		"a failing download":    {edit: func(h *host, _ *offer) { h.Download = updatetest.Serve() }, waiting: "cannot download"},
		"undone before": {edit: func(h *host, o *offer) {
			updatetest.Check(h.t, h.Store.System.Dir().SaveUpdates(state.Updates{Rejected: o.GetChange()}))
		}},
		"a held lock": {edit: func(h *host, _ *offer) {
			updatetest.Write(h.t, h.Store.System, "/var/lib/dpkg/lock-frontend", "")
			file, err := os.OpenFile(string(h.Store.System)+"/var/lib/dpkg/lock-frontend", os.O_RDWR, 0)
			updatetest.Check(h.t, err)
			h.t.Cleanup(func() { file.Close() })
			updatetest.Check(h.t, unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}))
		}, waiting: "lock-frontend"},
	} {
		synctest.Test(t, func(t *testing.T) {
			h := newHost(t)
			o := h.offer("1.1.0")
			test.edit(h, o)
			got := h.follow(o)
			request, _ := h.Store.System.TakeRequest()
			says := func(text, want string) bool { return strings.Contains(text, want) && (text == "") == (want == "") }
			if (got.GetStaged() != "") != test.staged || (h.starts > 0) != test.starts || (request != nil) != test.starts ||
				!says(got.GetProblem(), test.problem) || !says(got.GetWaiting(), test.waiting) {
				t.Errorf("%s: the updater was started %d times, with %+v, and the host says %v", what, h.starts, request, got)
			}
		})
	}
}

func TestHostKeepsThePackagesThatAnUpgradedPlaneNoLongerHas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHost(t)
		if got := h.follow(&onboardingv1.AgentOffer{Installed: h.key.Release(h.Running)}); !got.GetHoldsPackage() {
			t.Fatalf("with no rollout the host says %v", got)
		}
		forward := h.offer("1.1.0")
		forward.Installed = nil
		if got := h.follow(forward); got.GetStaged() == "" {
			t.Fatalf("going forward the host says %v", got)
		}
		updatetest.Check(t, h.Store.System.Dir().SaveUpdates(state.Updates{Previous: h.Running.String()}))
		h.Running, h.Download = updatetest.Name("1.1.0"), updatetest.Serve()
		h.follow(forward)
		if got := h.follow(&onboardingv1.AgentOffer{Change: "1.0.0#0", Version: "1.0.0"}); got.GetStaged() == "" {
			t.Errorf("going back the host says %v", got)
		}
	})
}
