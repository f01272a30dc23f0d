// Package host is the agent's top level: the machine, with its key, its proof, its link to
// the plane, its addresses, its sidecar versions, and the network of each of several workloads.
// A Host lives under one configuration. Replacing it is like restarting the
// agent: the sidecar and the host's health stay as they are.
package host

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/link"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/agent/task"
	"mesh.internal/onboarding/api/agentpackage"
	"mesh.internal/onboarding/sidecar/versions"
)

// recheckInterval is how soon a mended file or disk is noticed.
const recheckInterval = time.Second

// Options are what the command line decides.
type Options struct {
	Version string
	// Package is the one that installed this agent. It is the zero value for an agent that cannot be updated.
	Package agentpackage.Name
	Dir     state.Dir
	Sources config.Sources
	// Address overrides the host's own, if it is valid.
	Address netip.Addr
	// Systemd runs each sidecar in a unit, and not as a child.
	Systemd bool
	// OwnPort is that of the agent's metrics, or 0.
	OwnPort uint16
	// Inspect returns what answers the plane's inspections of a workload, unless the configuration turns them off.
	Inspect func(workload string) link.Inspector
	Log     *slog.Logger
}

// Host is the machine that the agent runs on. Only the loop calls its methods.
type Host struct {
	options  Options
	setup    Setup
	loop     *task.Loop
	tasks    *task.Set
	identity state.Identity
	versions *versions.Store
	// members has one for a whole host, or else one for each workload. It is never empty.
	members    []*member
	connection link.Shared

	machine machineState
	routing routingState
	saved   savedHost
	exit    hostExit
	update  updateState

	// reloadErr says why the configuration on disk is not the one in use.
	reloadErr error
	rechecked time.Time
	successor *Setup
}

// New returns a host that takes over whatever is running.
func New(ctx context.Context, loop *task.Loop, options Options, setup Setup) (*Host, error) {
	h := &Host{
		options: options, setup: setup, loop: loop, tasks: loop.NewSet(), identity: setup.Identity, reloadErr: setup.ignored,
		versions: versions.NewStore(options.Dir.Versions()), saved: savedHost{identity: setup.Identity}, rechecked: time.Now(),
		update: newUpdateState(options, setup),
	}
	if h.setup.Blocked == nil {
		if err := h.openIdentity(); err != nil {
			h.setup.block(check.Config, err, "")
		}
	}
	each := []Setup{h.setup}
	if len(setup.Workloads) > 0 {
		each, h.routing.unsupported = setup.Workloads, checkSupport(ctx, options)
	}
	for _, one := range each {
		m, err := h.newMember(ctx, one)
		if err != nil {
			return nil, err
		}
		h.members = append(h.members, m)
	}
	return h, nil
}

func (h *Host) anyMember(is func(*member) bool) bool { return slices.ContainsFunc(h.members, is) }

// Turn decides, stores and acts, in that order.
func (h *Host) Turn(ctx context.Context) {
	h.recheck(ctx)
	for _, m := range h.members {
		m.turn()
	}
	if h.anyMember((*member).active) {
		h.watchDisk()
		h.watchMachine()
		h.prunePackages()
		h.keepUpdate()
	}
	h.keepRouting()
	h.finishLeaving()
}

// Pause returns how long the loop may wait before the next turn, up to a limit.
func (h *Host) Pause(limit time.Duration) time.Duration {
	for _, m := range h.members {
		if m.setup.Blocked != nil || m.saveErr() != nil || m.lingers() {
			limit = min(limit, recheckInterval)
		}
		if wake := m.workload.Wake(); !wake.IsZero() {
			limit = min(limit, time.Until(wake))
		}
	}
	return limit
}

// chosen returns the members that an order is for.
func (h *Host) chosen(workload string) ([]*member, error) {
	if workload == "" {
		return h.members, nil
	}
	if at := slices.IndexFunc(h.members, func(m *member) bool { return m.setup.Name == workload }); at >= 0 {
		return h.members[at : at+1], nil
	}
	return nil, control.NoWorkload(workload)
}

// Cordon obeys an order to cordon or uncordon.
func (h *Host) Cordon(order control.Order) error {
	members, err := h.chosen(order.Workload)
	for _, m := range members {
		// A workload that has never been stored has no directory, and gets no traffic.
		if m.setup.Name == "" || m.saved.workload != nil {
			err = errors.Join(err, m.workload.Cordon(order))
		}
	}
	return err
}

// Restart obeys an order to replace a sidecar.
func (h *Host) Restart(workload string) error {
	members, err := h.chosen(workload)
	switch {
	case err != nil:
		return err
	case members[0].setup.Name != workload:
		return errors.New("the host has several workloads; name one with --workload")
	}
	return members[0].workload.Restart()
}
