// Package host is the agent's top level: the machine, with its key, its proof,
// its link to the plane, its addresses, its sidecar versions and its hosts file.
// A Host lives under one configuration. Replacing it is like restarting the
// agent: the sidecar and the host's health stay as they are.
package host

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"time"

	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/link"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/agent/task"
	"mesh.internal/onboarding/agent/workload"
	"mesh.internal/onboarding/sidecar/account"
	"mesh.internal/onboarding/sidecar/bootfiles"
	"mesh.internal/onboarding/sidecar/runner"
	"mesh.internal/onboarding/sidecar/versions"
)

// recheckInterval is how soon a mended file or disk is noticed.
const recheckInterval = time.Second

// Options are what the command line decides.
type Options struct {
	Version string
	Dir     state.Dir
	Sources config.Sources
	// Address overrides the host's own, if it is valid.
	Address netip.Addr
	// Account is the sidecar's, and Runners run it, one for each slot. Systemd says that they do so in a unit.
	Account account.Account
	Runners []runner.Runner
	Systemd bool
	// Inspect answers the plane's inspections, unless the configuration turns them off.
	Inspect link.Inspector
	Log     *slog.Logger
}

// Host is the machine that the agent runs on. Only the loop calls its methods.
type Host struct {
	options  Options
	setup    Setup
	tasks    *task.Set
	identity state.Identity
	workload *workload.Workload

	machine  machineState
	link     linkState
	packages packageState
	names    namesState
	saved    savedState
	exit     exitState

	// reloadErr says why the configuration on disk is not the one in use.
	reloadErr error
	successor *Setup
}

// New returns a host that takes over whatever is running.
func New(ctx context.Context, loop *task.Loop, options Options, setup Setup) (*Host, error) {
	var running []uint8
	for slot := range uint8(bootfiles.Slots) {
		if alive, err := options.Runners[slot].Running(ctx); err != nil {
			return nil, err
		} else if alive {
			running = append(running, slot)
		}
	}
	h := &Host{
		options: options, setup: setup, tasks: loop.NewSet(), identity: setup.Identity, reloadErr: setup.ignored,
		packages: packageState{store: versions.NewStore(options.Dir.Versions()), binaries: map[string]workload.Binary{}},
		names:    namesState{file: setup.boot.HostsFile},
		saved:    savedState{identity: setup.Identity, boot: setup.boot},
	}
	if h.setup.Blocked == nil && setup.bootDamaged {
		if err := options.Dir.SetBootAside(); err != nil {
			h.setup.block(check.Host, err, "check the state directory's disk")
		}
	}
	if h.setup.Blocked == nil {
		if err := h.openIdentity(); err != nil {
			h.setup.block(check.Config, err, "")
		}
	}
	h.workload = workload.New(loop, workload.Options{
		Dir: options.Dir, Settings: setup.Settings.Agent, Account: options.Account, Runners: options.Runners, Systemd: options.Systemd,
		Blocked: h.setup.Blocked != nil, BinaryLost: h.packages.lose, Log: options.Log,
	}, workload.Stored{Boot: setup.boot, Cordons: setup.cordons, Lost: setup.bootDamaged, Running: running})
	return h, nil
}

// Turn decides, stores and acts, in that order.
func (h *Host) Turn() {
	if h.setup.Blocked != nil && h.exitReason() == "" {
		return
	}
	// Storing a decision can show that the disk has failed, or works again, which the decision must then know.
	diskWorked := h.saved.problem() == nil
	if h.decide(); diskWorked != (h.saved.problem() == nil) {
		h.decide()
	}
	h.watchDisk()
	h.watchMachine()
	h.keepLink()
	h.keepPackages()
	h.workload.Act()
	h.keepNames()
	h.finishLeaving()
}

// decide steps the workload, and stores the outcome.
func (h *Host) decide() {
	var diskProblem string
	if err := h.saved.problem(); err != nil {
		diskProblem = err.Error()
	}
	h.workload.Decide(workload.Host{
		Exit: h.exitReason(), Leaving: h.Leaving() || h.exit.left, InService: h.machine.inService, DiskProblem: diskProblem, LostAddresses: h.machine.lost,
		JoinedDefaults: cmp.Or(h.identity.Enrollment, &state.Enrollment{}).Defaults, Local: h.local(), Binaries: h.packages.binaries, Link: h.link.forWorkload(),
	})
	h.planNames()
	h.save()
}

// Pause returns how long the loop may wait before the next turn, up to a limit.
func (h *Host) Pause(limit time.Duration) time.Duration {
	if h.setup.Blocked != nil || h.saved.err != nil {
		limit = min(limit, recheckInterval)
	}
	if wake := h.workload.Wake(); !wake.IsZero() {
		limit = min(limit, time.Until(wake))
	}
	return limit
}

// Cordon obeys an order to cordon or uncordon.
func (h *Host) Cordon(order control.Order) error { return h.workload.Cordon(order) }

// Restart obeys an order to replace the sidecar.
func (h *Host) Restart() error { return h.workload.Restart() }

// Successor returns the setup of the Host that should replace this one, or nil.
func (h *Host) Successor() *Setup { return h.successor }

func (h *Host) load() Setup { return Load(h.options.Dir, h.options.Sources) }

// Reload makes way for the configuration on disk, unless it is broken.
func (h *Host) Reload() {
	switch next := h.load(); {
	case h.saved.err != nil:
		h.reloadErr = errors.New("the configuration was not reloaded, since the state cannot be stored")
	case next.Blocked != nil && h.setup.Blocked == nil && !h.exit.left:
		h.reloadErr = errors.New("the old configuration stays in use: " + next.Blocked.Message)
	default:
		h.options.Log.Info("reloading the configuration")
		h.makeWayFor(next)
	}
}

// Recheck makes way for the files on disk, if they blocked the host and have been mended.
func (h *Host) Recheck() {
	if h.setup.Blocked == nil {
		return
	}
	if next := h.load(); next.Blocked != nil {
		h.setup.Blocked = next.Blocked
	} else if h.exitReason() == "" {
		h.makeWayFor(next)
	}
}

// makeWayFor does nothing on a host that is on its way out.
func (h *Host) makeWayFor(next Setup) {
	if !h.exit.stopping && !h.Leaving() {
		h.successor = &next
	}
}
