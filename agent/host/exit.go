package host

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/sidecar/bootfiles"
)

// hostExit is how far the host's own wish to be out of the mesh has got.
type hostExit struct {
	stopping  bool
	stopBegan time.Time
	// orders are those to leave that have no answer yet, and left is set once one has.
	orders []leaveOrder
	left   bool
}

type leaveOrder struct {
	keepIdentity bool
	answer       func(error)
}

// memberExit is the same for one member.
type memberExit struct {
	// left is set once it has been taken out for good, and err then says what remains of it.
	left bool
	err  error
	// finished says that this has been done for the present orders.
	finished bool
	// deregisterUnconfirmed says that it was erased without the plane's knowing.
	deregisterUnconfirmed bool
}

// Stop takes the host out of the mesh until an agent starts again.
func (h *Host) Stop() { h.exit.stopping, h.exit.stopBegan = true, time.Now() }

// Stopping reports whether Stop has been called.
func (h *Host) Stopping() bool { return h.exit.stopping }

// Stopped reports whether a stop is complete, so that the agent may exit.
func (h *Host) Stopped() bool {
	return h.exit.stopping && !h.Leaving() && !h.anyMember(func(m *member) bool { return !m.workload.Out() })
}

// Leave takes the host out of the mesh for good, and calls answer in the turn that completes it.
func (h *Host) Leave(keepIdentity bool, answer func(error)) {
	h.exit.orders = append(h.exit.orders, leaveOrder{keepIdentity, answer})
	for _, m := range h.members {
		m.exit.finished = false
	}
}

// Leaving reports whether an order to leave is being carried out.
func (h *Host) Leaving() bool { return len(h.exit.orders) > 0 }

// undeclared reports whether the member is a workload whose file has gone.
func (m *member) undeclared() bool { return m.setup.Name != "" && m.setup.declared == nil }

func (m *member) leaving() bool { return m.host.Leaving() || m.undeclared() }

// exitReason says why the host should be out of the mesh, if it should.
func (h *Host) exitReason() string {
	switch {
	case h.exit.left:
		return "the host has left the mesh"
	case h.Leaving():
		return "the host is leaving the mesh"
	case h.exit.stopping:
		return "the agent is stopping"
	}
	return ""
}

func (m *member) exitReason() string {
	if m.undeclared() {
		return "the workload is leaving the mesh"
	}
	return cmp.Or(m.host.exitReason(), m.link.barred, m.host.machine.notice)
}

// forgetting reports whether the host is about to discard its key.
func (h *Host) forgetting() bool {
	return slices.ContainsFunc(h.exit.orders, func(order leaveOrder) bool { return !order.keepIdentity })
}

func (m *member) forgetting() bool { return m.host.forgetting() || m.undeclared() }

// finishLeaving removes a member's network and erases its state, once it is out.
func (m *member) finishLeaving() {
	if !m.leaving() || m.exit.finished || !m.workload.Out() {
		return
	}
	// The state says what is still to be undone, so it stays until that is.
	err := errors.Join(m.workload.LeftBehind(), m.names.removeErr)
	if err == nil && m.setup.Name != "" {
		var done bool
		done, err = m.removeNetwork()
		if !done {
			return
		}
	}
	if err == nil && m.forgetting() {
		m.exit.deregisterUnconfirmed = m.enrollment != nil && !m.link.reports.Deregistered()
		if err = bootfiles.Erase(string(m.dir)); err == nil && m.setup.Name != "" {
			err = m.host.options.Dir.EraseWorkload(m.setup.Name)
		}
	}
	m.exit.left, m.exit.finished, m.exit.err = true, true, err
	m.tasks.End(linkTask)
}

// finishLeaving answers the orders to leave once every member is out, and otherwise drops the workloads that have gone.
func (h *Host) finishLeaving() {
	if !h.Leaving() {
		h.dropMembers()
		return
	}
	var err error
	for _, m := range h.members {
		err = errors.Join(err, m.exit.err)
		if !m.exit.finished {
			return
		}
	}
	if err == nil && h.forgetting() {
		if err = h.options.Dir.Erase(); err == nil {
			h.identity = state.Identity{}
			for _, m := range h.members {
				m.enrollment = nil
				m.workload.ForgetCordons()
			}
		}
	}
	for _, order := range h.exit.orders {
		order.answer(err)
	}
	h.exit.left, h.exit.orders = true, nil
}

func (h *Host) dropMembers() {
	for i := len(h.members) - 1; i >= 0 && !h.exit.left; i-- {
		switch m := h.members[i]; {
		case !m.exit.finished || m.exit.err != nil:
		case len(h.members) == 1:
			h.makeWayFor(h.load())
		default:
			m.loop.Close()
			h.members = slices.Delete(h.members, i, i+1)
		}
	}
}
