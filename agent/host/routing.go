package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/agent/task"
	"mesh.internal/onboarding/agent/units"
	"mesh.internal/onboarding/backoff"
	"mesh.internal/onboarding/sidecar/account"
	"mesh.internal/onboarding/sidecar/capture"
	"mesh.internal/onboarding/sidecar/netns"
	"mesh.internal/onboarding/sidecar/veth"
)

const routingTask, sandboxTask = "routing", "sandbox"

// routingState is what is known of the host's side of its several workloads' networks.
type routingState struct {
	// unsupported says why the host can have none, and sandboxErr why the agent cannot enter them.
	unsupported, sandboxErr error
	status                  veth.Status
	// ports is nil until they have been looked at, which is done again at once when looks changes.
	ports *hostPorts
	looks int
}

// hostPorts are the ports of the host's own programs.
type hostPorts struct{ listening, ssh []uint16 }

func checkSupport(ctx context.Context, options Options) error {
	if !options.Systemd || options.Dir != state.DefaultDir {
		return errors.New("several workloads need the packaged service, with the default --state-dir; run the agent by `systemctl start onboarding-agent`")
	}
	return units.CheckSystemd(ctx)
}

// withObstacles blocks a member for what its files cannot show.
func (h *Host) withObstacles(setup Setup) Setup {
	wait := func(message string) {
		setup.Blocked = &check.Result{Name: check.Network, State: check.Waiting, Message: message}
	}
	switch setup.Blocked = cmp.Or(setup.Blocked, h.setup.Blocked); {
	case setup.Blocked != nil || setup.Name == "":
	case h.routing.unsupported != nil:
		setup.block(check.Network, h.routing.unsupported, "")
	case h.routing.sandboxErr != nil && !netns.Allowed():
		setup.block(check.Network, h.routing.sandboxErr, "")
	case !netns.Allowed():
		wait("the agent is restarting, so that it may enter network namespaces")
	case !account.Exist(setup.Name):
		wait("making the workload's accounts and its network namespace")
	}
	return setup
}

// recordOf returns what is to be stored of a workload, with a free number if it is new.
func (h *Host) recordOf(setup Setup) *state.Workload {
	var record state.Workload
	switch {
	case setup.stored != nil:
		record = *setup.stored
	case setup.Name == "" || setup.Blocked != nil || h.setup.Blocked != nil || h.routing.unsupported != nil:
		return nil
	default:
		record.Number = state.FirstNumber
		for h.hasNumber(record.Number) {
			record.Number++
		}
	}
	had := slices.Concat(record.Detached, record.Settings.Units)
	record.Settings = setup.settings()
	record.Detached = slices.DeleteFunc(had, func(unit string) bool { return slices.Contains(record.Settings.Units, unit) })
	record.Settings.LoopbackPorts = slices.DeleteFunc(slices.Clone(record.Settings.LoopbackPorts), h.ownsPort)
	return &record
}

func (h *Host) hasNumber(number uint8) bool {
	return h.anyMember(func(m *member) bool { return m.stored != nil && m.stored.Number == number }) ||
		slices.ContainsFunc(h.options.Dir.Networks(), func(w veth.Workload) bool { return w.Number == number })
}

// ownsPort reports whether a port is the agent's or a sidecar's by a setting, which a workload's file cannot know.
func (h *Host) ownsPort(port uint16) bool {
	sidecar := h.setup.Settings.Agent.Sidecar
	return slices.Contains(append(sidecar.SwapPorts(), sidecar.StatusPort, sidecar.AdminPort, h.options.OwnPort), port)
}

// routed returns the workloads to which the host's rules should lead.
func (h *Host) routed() (workloads []veth.Workload) {
	for _, m := range h.members {
		if m.stored != nil && !m.network.removing {
			workloads = append(workloads, m.stored.Network(m.setup.Name))
		}
	}
	return workloads
}

func (h *Host) keepRouting() {
	r, workloads := &h.routing, h.routed()
	if len(workloads) == 0 || r.unsupported != nil {
		return
	}
	if h.exitReason() == "" {
		h.tasks.Keep(sandboxTask, "", func(ctx context.Context, post task.Post) {
			task.Retry(ctx, time.Minute, func() error {
				err := units.WidenSandbox(ctx)
				post(func() { r.sandboxErr = err })
				return err
			})
		})
	}
	if !netns.Allowed() {
		return
	}
	h.tasks.Keep(routingTask, fmt.Sprint(workloads), func(ctx context.Context, post task.Post) {
		veth.Keep(ctx, workloads, func(status veth.Status) { post(func() { r.status = status }) })
	})
	// A port is often wanted just as the application that held it is restarted.
	interval := 5 * time.Second
	if h.anyMember(func(m *member) bool { return m.network.forwarding.Problem != "" }) {
		interval = 250 * time.Millisecond
	}
	h.tasks.Keep("host ports", fmt.Sprint(interval, r.looks), func(ctx context.Context, post task.Post) {
		var last *hostPorts
		for range backoff.Every(ctx, interval) {
			ports := new(hostPorts)
			ports.listening, ports.ssh = capture.HostPorts()
			if !reflect.DeepEqual(ports, last) {
				last = ports
				post(func() { r.ports = ports })
			}
		}
	})
}

// planForwards gives a workload the ports of the host that it can have.
func (m *member) planForwards() {
	if m.stored == nil {
		return
	}
	now, config := time.Now(), m.workload.Config()
	if m.host.routing.ports == nil || !m.workload.CapturesInbound() {
		m.stored.Forwards = slices.DeleteFunc(slices.Clone(m.stored.Forwards), func(f state.Forward) bool { return !f.Until.IsZero() && f.Until.Before(now) })
		return
	}
	facts := lifecycle.ForwardFacts{
		Now: now, Wanted: config.GetForwards(), Status: m.statusForward(), Linger: config.GetPropagationDelay().AsDuration(),
		Host: m.host.routing.ports.listening, SSH: m.host.routing.ports.ssh, Named: slices.Collect(maps.Values(m.stored.Settings.HostPorts)),
		Refused: m.stored.Refused, Moving: m.network.units == nil || m.network.moving,
	}
	for _, other := range m.host.members {
		if other != m && other.stored != nil && !other.network.removing {
			facts.Neighbours = slices.AppendSeq(facts.Neighbours, maps.Values(other.stored.Settings.HostPorts))
			for _, held := range other.stored.Forwards {
				facts.Neighbours = append(facts.Neighbours, held.HostPort)
			}
		}
	}
	m.network.forwarding, m.network.planned = lifecycle.NextForwards(m.stored.Forwards, facts), true
	m.stored.Forwards, m.stored.Refused = m.network.forwarding.Forwards, m.network.forwarding.Refused
}

// lingers reports whether time alone will take a port from the member.
func (m *member) lingers() bool {
	return m.stored != nil && m.active() && slices.ContainsFunc(m.stored.Forwards, func(f state.Forward) bool { return !f.Until.IsZero() })
}

func (m *member) statusForward() capture.Forward {
	return capture.Forward{HostPort: config.FirstStatusPort + uint16(m.stored.Number), Port: m.setup.Settings.Agent.Sidecar.StatusPort}
}
