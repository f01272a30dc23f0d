package host

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/agent/task"
	"mesh.internal/onboarding/agent/units"
	"mesh.internal/onboarding/backoff"
	"mesh.internal/onboarding/sidecar/netns"
	"mesh.internal/onboarding/sidecar/relay"
	"mesh.internal/onboarding/sidecar/sockets"
	"mesh.internal/onboarding/sidecar/veth"
)

const (
	networkTask, unitsTask, pathTask = "network", "units", "path"
	// The network is looked at more often while something is wrong with it.
	networkInterval, networkRetry = 5 * time.Second, 500 * time.Millisecond
	// pathFailures in a row outlast a flush of the rules, which the agent mends at once.
	pathFailures = 3
)

// networkState is what is known of the network namespace of one of several workloads, and of what runs there.
type networkState struct {
	// id is 0 while there is none, and err says why it or the units' drop-ins could not be made.
	id  uint64
	err error
	// units is nil until they have been looked at.
	units []units.State
	// moving is set from when a unit is seen outside until the application is seen inside.
	moving bool
	// forwarding means nothing until planned is set, and blocked nothing until tried is.
	forwarding     lifecycle.Forwarding
	planned        bool
	tried, blocked bool
	// removing is set from the start of its removal, and removed holds the outcome.
	removing bool
	removed  *error
}

// keepsNetwork reports whether the member is a workload that should have a network now. That comes first, since it brings the accounts.
func (m *member) keepsNetwork() bool {
	blocked := m.setup.Blocked
	return m.stored != nil && netns.Allowed() && (blocked == nil || blocked.State == check.Waiting) && !m.leaving() && m.host.exitReason() == ""
}

func (m *member) keepNetwork() {
	n, name := &m.network, m.setup.Name
	if n.removing {
		return
	}
	// The unit reads what is stored.
	if !m.keepsNetwork() || m.saved.workload == nil {
		m.tasks.End(networkTask, unitsTask, pathTask)
		return
	}
	settings, dir, elsewhere := m.stored.Settings, relay.Dir(m.dir), m.unitsElsewhere()
	m.tasks.Keep(networkTask, "", func(ctx context.Context, post task.Post) {
		var made uint64
		for range backoff.Every(ctx, networkInterval) {
			if made != 0 && made == netns.Of(name).ID() {
				continue
			}
			err := units.StartNetwork(ctx, name)
			// With no namespace, the drop-ins would keep the application from starting.
			if err == nil {
				err = errors.Join(dir.Allow(settings.LoopbackPorts), units.Attach(ctx, name, settings.Units, elsewhere))
			}
			id := netns.Of(name).ID()
			post(func() { n.id, n.err, m.host.rechecked = id, err, time.Time{} })
			made = 0
			if err == nil {
				made = id
			}
		}
	})
	if n.id != 0 && m.setup.Blocked == nil {
		m.watchUnits()
		m.watchPath()
	}
}

// unitsElsewhere returns those of the host's other workloads.
func (m *member) unitsElsewhere() (all []string) {
	for _, other := range m.host.members {
		if other != m && other.stored != nil && !other.leaving() {
			all = append(all, other.stored.Settings.Units...)
		}
	}
	return all
}

func (m *member) watchUnits() {
	n, name, names, interval := &m.network, m.setup.Name, slices.Concat(m.stored.Settings.Units, m.stored.Detached), 2*networkInterval
	if problem, _ := judgeUnits(n.units); problem != "" {
		interval = networkRetry
	}
	m.tasks.Keep(unitsTask, fmt.Sprint(n.id, interval, m.workload.Healthy()), func(ctx context.Context, post task.Post) {
		var last []units.State
		for range backoff.Every(ctx, interval) {
			if states, err := units.Look(ctx, name, names); err == nil && !slices.Equal(states, last) {
				last = states
				post(func() { m.takeUnits(states) })
			}
		}
	})
}

// takeUnits takes the states of the workload's units, and then of those that are detached.
func (m *member) takeUnits(states []units.State) {
	n, listed, first := &m.network, len(m.stored.Settings.Units), m.network.units == nil
	n.units, m.stored.Detached = states[:listed], nil
	for _, unit := range states[listed:] {
		if unit.Inside() {
			m.stored.Detached = append(m.stored.Detached, unit.Name)
		}
	}
	moving := slices.ContainsFunc(n.units, func(s units.State) bool { return s.Outside }) || n.moving && !slices.ContainsFunc(n.units, units.State.Inside)
	if (first || n.moving) && !moving {
		// The last look at the host's ports may still show the application's.
		m.host.routing.ports = nil
		m.host.routing.looks++
	}
	n.moving = moving
}

// watchPath calls the sidecar's status port by way of the host's, which the kernel forwards as it does a request.
// No table can overrule another's drop, and a call meets every kind of firewall.
func (m *member) watchPath() {
	n, status, own := &m.network, m.statusForward(), m.host.machine.own
	at := slices.IndexFunc(own, netip.Addr.Is4)
	if !n.planned || !m.workload.WasReady() {
		m.tasks.End(pathTask)
		return
	}
	if at < 0 || !slices.Contains(m.stored.Forwards, state.Forward{Forward: status}) {
		m.tasks.End(pathTask)
		n.tried, n.blocked = true, false
		return
	}
	network, byHost := netns.Of(m.setup.Name), netip.AddrPortFrom(own[at], status.HostPort)
	direct := netip.AddrPortFrom(m.stored.Network(m.setup.Name).Address(), status.Port)
	m.tasks.Keep(pathTask, fmt.Sprint(n.id, byHost), func(ctx context.Context, post task.Post) {
		answers := func(to netip.AddrPort) bool {
			conn, err := network.Dial(ctx, net.Dialer{Control: sockets.Mark, Timeout: 2 * time.Second}, "tcp", to.String())
			return err == nil && conn.Close() == nil
		}
		for failures := 0; ctx.Err() == nil; {
			// A sidecar that does not answer shows nothing about the way to it.
			failures++
			pause := networkRetry
			if answers(byHost) || !answers(direct) {
				failures, pause = 0, networkInterval
			}
			if blocked := failures >= pathFailures; blocked || failures == 0 {
				post(func() { n.tried, n.blocked = true, blocked })
			}
			backoff.Sleep(ctx, pause)
		}
	})
}

// removeNetwork begins the removal of a workload's network, and reports whether that is over. The last one also gives the host back its own.
func (m *member) removeNetwork() (done bool, err error) {
	n, h, name, log := &m.network, m.host, m.setup.Name, m.log()
	if n.removed != nil {
		err, n.removed = *n.removed, nil
		m.tasks.End(networkTask)
		return true, err
	}
	if m.stored == nil {
		return true, nil
	}
	n.removing = true
	last, names, elsewhere := len(h.routed()) == 0, slices.Concat(m.stored.Settings.Units, m.stored.Detached), m.unitsElsewhere()
	if last {
		h.tasks.End(sandboxTask)
		h.tasks.Await(routingTask)
	}
	m.tasks.Keep(networkTask, fmt.Sprint("remove", last), func(ctx context.Context, post task.Post) {
		states, _ := units.Look(ctx, name, names)
		err := units.Remove(ctx, name, elsewhere)
		if err == nil && last {
			err = errors.Join(veth.Release(), units.NarrowSandbox(ctx))
		}
		for _, unit := range states {
			if unit.Inside() {
				log.Warn("a unit has no network until it is restarted, since its workload has left",
					"unit", unit.Name, "fix", "run `systemctl restart "+unit.Name+"`")
			}
		}
		post(func() { n.removed = &err })
	})
	return false, nil
}
