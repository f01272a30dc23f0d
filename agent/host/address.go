package host

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/agent/task"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/backoff"
	"mesh.internal/onboarding/identity"
	"mesh.internal/onboarding/identity/address"
	"mesh.internal/onboarding/sidecar/bootfiles"
)

// describeInterval catches changes that netlink does not show, such as a new public address.
const describeInterval = 5 * time.Minute

// machineState is what is known of the machine: its addresses, and what its cloud says.
type machineState struct {
	source   *identity.Source
	hostname string
	// own are the interfaces' addresses, once listed is set.
	own     []netip.Addr
	listed  bool
	listErr error
	// lost are the addresses that the host has registered or run a sidecar with, and that its interfaces no longer have.
	lost []string
	// described is the last that the cloud or a plugin said.
	described   *identity.Host
	describeErr error
	// inService is set once the cloud has no objection, and notice while it is about to stop the host.
	inService bool
	notice    string
	// addresses are the last good ones.
	addresses []*onboardingv1.Address
	// behindNAT is the host's own address, if the one that it was given belongs to a gateway.
	behindNAT string
}

func (h *Host) watchMachine() {
	m := &h.machine
	if h.setup.Blocked != nil {
		return
	}
	interfaces := h.setup.Settings.Agent.Host.Interfaces()
	h.tasks.Keep("addresses", "", func(ctx context.Context, post task.Post) {
		task.Retry(ctx, time.Minute, func() error {
			err := address.Watch(ctx, address.Filter{Include: interfaces.Include, Exclude: interfaces.Exclude}, func(own []netip.Addr) {
				post(func() { h.takeAddresses(own) })
			})
			post(func() { m.listed, m.listErr = true, err; h.chooseAddresses() })
			return err
		})
	})
	if source := m.source; m.listed {
		h.tasks.Keep("describe", fmt.Sprint(m.own), func(ctx context.Context, post task.Post) {
			for range backoff.Every(ctx, describeInterval) {
				task.Retry(ctx, 30*time.Second, func() error {
					described, err := source.Describe(ctx)
					post(func() { h.takeDescription(described, err) })
					return err
				})
			}
		})
	}
	source, serving := m.source, h.anyMember(func(m *member) bool { return m.workload.Adopted() })
	h.tasks.Keep("notices", "", func(ctx context.Context, post task.Post) {
		if !serving {
			// A metadata service that does not answer must not keep the host out.
			_ = source.AwaitService(ctx)
		}
		for ctx.Err() == nil {
			post(func() { m.inService, m.notice = true, "" })
			if notice, err := source.AwaitTermination(ctx); err == nil {
				post(func() { m.notice = notice })
				task.Retry(ctx, 5*time.Second, func() error { return source.AwaitService(ctx) })
			}
		}
	})
	if m.notice == "" || h.anyMember(func(m *member) bool { return m.active() && !m.workload.Out() }) {
		h.tasks.End("approve")
		return
	}
	log := h.options.Log
	h.tasks.Keep("approve", "", func(ctx context.Context, _ task.Post) {
		for range backoff.Every(ctx, 5*time.Second) {
			if err := source.Approve(ctx); err != nil && ctx.Err() == nil {
				log.Warn("cannot let the restart go ahead; still trying", "error", err)
			}
		}
	})
}

// takeAddresses has the link made again at once if its address may have gone, since a dead link is otherwise noticed only by its silence.
func (h *Host) takeAddresses(own []netip.Addr) {
	const remembered = 8
	m := &h.machine
	moved := len(m.lost) > 0 && !h.anyMember(func(m *member) bool { return m.link.connected })
	for _, was := range m.own {
		registered := slices.ContainsFunc(m.addresses, func(a *onboardingv1.Address) bool { return a.GetIp() == was.String() }) || m.behindNAT == was.String()
		if registered && !slices.Contains(own, was) {
			m.lost, moved = append(slices.Clone(m.lost[max(0, len(m.lost)-remembered):]), was.String()), true
		}
	}
	m.lost = slices.DeleteFunc(slices.Clone(m.lost), func(lost string) bool {
		return slices.ContainsFunc(own, func(a netip.Addr) bool { return a.String() == lost })
	})
	if moved {
		h.connection.Retire()
		for _, each := range h.members {
			each.link.redial()
		}
	}
	m.own, m.listed, m.listErr = own, true, nil
	h.chooseAddresses()
}

func (h *Host) takeDescription(described identity.Host, err error) {
	m := &h.machine
	m.hostname, _ = os.Hostname()
	m.describeErr = err
	if err == nil {
		m.described = &described
	} else if m.described == nil && h.byToken() && h.setup.Settings.Agent.Host.Auto != nil && h.knowsItsAddress() {
		// Nobody asked for this cloud, and the host does not need it.
		m.described = &identity.Host{}
	}
	if instance := described.InstanceID; instance != "" && !h.byToken() && instance != h.identity.Instance {
		if h.identity.Instance != "" {
			h.options.Log.Warn("this disk comes from another instance; making a key of its own", "was", h.identity.Instance)
			h.identity.Key = state.NewIdentity().Key
		}
		h.identity.Instance = instance
	}
	h.chooseAddresses()
}

// knowsItsAddress reports whether the host would keep the address that it has without its cloud's word.
func (h *Host) knowsItsAddress() bool {
	return h.options.Address.IsValid() || !h.anyMember(func(m *member) bool {
		active := m.workload.Boot().Active
		return active != nil && !slices.ContainsFunc(h.machine.own, func(own netip.Addr) bool { return own.String() == active.Sidecar().GetAddress() })
	})
}

// runsOn reports whether a sidecar has been deployed with one of some addresses.
func (h *Host) runsOn(addresses []*onboardingv1.Address) bool {
	return h.anyMember(func(m *member) bool {
		active := m.workload.Boot().Active
		return active != nil && slices.ContainsFunc(addresses, func(a *onboardingv1.Address) bool { return a.GetIp() == active.Sidecar().GetAddress() })
	})
}

func (h *Host) chooseAddresses() {
	m := &h.machine
	if m.described == nil {
		return
	}
	found := m.described.Addresses
	// An earlier agent may have chosen another interface than the primary one, and a change would restart the sidecar.
	if at := slices.IndexFunc(m.described.OtherInterfaces, h.runsOn); at >= 0 {
		found = m.described.OtherInterfaces[at]
	}
	if len(found) == 0 {
		found = address.Typed(m.own)
	}
	if h.options.Address.IsValid() {
		m.behindNAT = ownBehind(h.options.Address, found)
		given := &onboardingv1.Address{Ip: h.options.Address.String(), Type: h.setup.Settings.Onboarding.Settings.ConnectedOver.AddressType()}
		found = slices.DeleteFunc(slices.Clone(found), func(a *onboardingv1.Address) bool { return a.GetType() == given.GetType() })
		found = append([]*onboardingv1.Address{given}, found...)
	}
	// An interface that is down for a moment changes nothing.
	if len(found) > 0 {
		m.addresses = found[:min(len(found), 32)]
	}
}

// addressProblem says why the host has no address to register.
func (m *machineState) addressProblem() error {
	if m.described == nil || m.addresses != nil {
		return nil
	}
	return errors.Join(address.ErrNone, m.listErr)
}

// local returns the host's own settings for a sidecar, once its addresses are known.
func (m *member) local() *bootfiles.Local {
	h := m.host
	if h.machine.addresses == nil {
		return nil
	}
	sidecar := m.setup.Settings.Agent.Sidecar
	local := &bootfiles.Local{
		StatusPort: sidecar.StatusPort, AdminPort: sidecar.AdminPort, ApplicationGroup: sidecar.ApplicationGroup,
		Stdout: sidecar.Stdout.Filename, Stderr: sidecar.Stderr.Filename,
	}
	if m.stored != nil {
		local.Address = m.stored.Network(m.setup.Name).Address().String()
		return local
	}
	first := func(reach onboardingv1.Address_Type) string {
		if at := slices.IndexFunc(h.machine.addresses, func(a *onboardingv1.Address) bool { return a.GetType() == reach }); at >= 0 {
			return h.machine.addresses[at].GetIp()
		}
		return ""
	}
	if over := h.setup.Settings.Onboarding.Settings.ConnectedOver.AddressType(); over == onboardingv1.Address_TYPE_INTERNET &&
		!slices.ContainsFunc(h.machine.own, func(own netip.Addr) bool { return own.String() == first(over) }) {
		local.Address = first(onboardingv1.Address_TYPE_VPC)
	} else if m.workload.Protective() {
		local.Address = h.machine.behindNAT
	}
	return local
}
