package host

import (
	"context"
	"errors"
	"time"

	"mesh.internal/onboarding/agent/check"
)

// Successor returns the setup of the Host that should replace this one, or nil.
func (h *Host) Successor() *Setup { return h.successor }

func (h *Host) load() Setup { return Load(h.options.Dir, h.options.Sources) }

// Reload makes way for the configuration on disk, unless it is broken.
func (h *Host) Reload() error {
	switch next := h.load(); {
	case h.anyMember(func(m *member) bool { return m.saveErr() != nil }):
		h.reloadErr = errors.New("the configuration was not reloaded, since the state cannot be stored")
	case next.Blocked != nil && h.setup.Blocked == nil && !h.exit.left:
		h.reloadErr = errors.New("the old configuration stays in use: " + next.Blocked.Message)
	default:
		h.options.Log.Info("reloading the configuration")
		h.makeWayFor(next)
		return nil
	}
	return h.reloadErr
}

// recheck makes way for the files on disk, if they blocked the host and have been mended.
// A blocked workload has begun nothing, so it is replaced alone.
func (h *Host) recheck(ctx context.Context) {
	if time.Since(h.rechecked) < recheckInterval || !h.anyMember(func(m *member) bool { return m.setup.Blocked != nil }) {
		return
	}
	h.rechecked = time.Now()
	next := h.load()
	if len(h.setup.Workloads) == 0 || h.setup.Blocked != nil {
		h.recheckWhole(next)
		return
	}
	for i, m := range h.members {
		own, found := next.Of(m.setup.Name)
		if !found || next.Blocked != nil || m.active() {
			continue
		}
		m.setup.Blocked = h.withObstacles(own).Blocked
		if m.setup.Blocked != nil && (m.stored != nil || own.Blocked != nil) {
			continue
		}
		fresh, err := h.newMember(ctx, own)
		if err != nil {
			m.setup.block(check.Host, err, "")
			continue
		}
		m.loop.Close()
		h.members[i] = fresh
	}
}

func (h *Host) recheckWhole(next Setup) {
	if next.Blocked != nil {
		for _, m := range h.members {
			m.setup.Blocked = next.Blocked
		}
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
