package simulation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/types"

	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/probe"
	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/hosts"
	"mesh.internal/onboarding/sidecar/bootfiles"
	"mesh.internal/onboarding/sidecar/capture"
)

// host is a machine, with the agent's real state machine and a model of all that it supervises.
type host struct {
	*world
	group     *group
	name      string
	key       types.NamespacedName
	addresses []*onboardingv1.Address
	stored    records
	// crashReplica, if set, has the next replica that writes one of its records die for that long.
	crashReplica time.Duration

	// These are on its disk.
	disk  state.Boot
	label string
	local *bootfiles.Local

	powered, appDown bool
	// cuts counts the faults that keep it from the plane.
	cuts  int
	boots int
	// stayOff is how long it stays off once it has shut down.
	stayOff time.Duration
	run     lifecycle.Run
	// next is the sidecar that starts beside the active one. draining holds, by slot, when each replaced one loses its last connection.
	next     lifecycle.Run
	draining [bootfiles.Slots]time.Time
	// cramped says that it has no memory for a second sidecar.
	cramped bool
	// tokens are the accounts that the plane has given it tokens for since it booted.
	tokens []string

	// machine is nil while no agent runs.
	machine *lifecycle.Machine
	facts   lifecycle.Facts
	reports lifecycle.Reports
	hello   *onboardingv1.Hello
	// stale says that a fact has changed since the machine's last step.
	stale bool

	replica          *replica
	session          *session
	heard, reconnect time.Time

	watch watch
}

func (w *world) addHost(g *group) *host {
	h := &host{world: w, group: g, name: fmt.Sprint("host", len(w.hosts)), local: new(bootfiles.Local)}
	h.cramped = w.cramped == "all" || w.cramped == "some" && len(w.hosts)%2 == 0
	h.key = types.NamespacedName{Namespace: namespace, Name: h.name}
	h.addresses = []*onboardingv1.Address{{Ip: fmt.Sprint("10.0.0.", len(w.hosts)+1), Type: onboardingv1.Address_TYPE_VPC}}
	h.stored.enrollment = &onboarding.Enrollment{Spec: onboarding.EnrollmentSpec{Namespace: namespace, Host: h.name, Group: g.name}}
	w.stamp(h.stored.enrollment)
	w.hosts, g.members = append(w.hosts, h), append(g.members, h)
	h.powerOn()
	return h
}

// changed is an event of a watch.
func (h *host) changed() {
	for _, r := range h.replicas {
		r.seat(h).queued = true
	}
}

func (h *host) powerOn() {
	if !h.powered {
		h.powered, h.boots, h.run, h.tokens = true, h.boots+1, lifecycle.Run{}, nil
		h.startAgent()
	}
}

func (h *host) startAgent() {
	if !h.powered || h.machine != nil {
		return
	}
	binaries := map[string]lifecycle.Binary{}
	for _, version := range []string{firstVersion, goodVersion, crashes, breaksApp, killsHost} {
		binaries[version] = lifecycle.Binary{Version: version}
	}
	h.machine, h.reports = lifecycle.New(h.disk.Sidecars, h.runningSlots(), h.now), lifecycle.Reports{}
	h.disk.Sidecars = h.machine.Sidecars
	h.facts = lifecycle.Facts{Binaries: binaries, InService: true, TunnelTried: true, Capture: &lifecycle.Capture{Outbound: true}}
	h.hello, h.reconnect, h.stale = &onboardingv1.Hello{Instance: fmt.Sprint(h.boots)}, h.now, true
}

// stopAgent closes the link, unless the power or the network has gone first.
func (h *host) stopAgent() {
	if session, replica := h.session, h.replica; session != nil && h.powered && h.cuts == 0 {
		replica.detach(h, session, hosts.Ending{LastHeard: h.now})
	} else if session != nil {
		heard := h.heard
		h.after(timing().LinkSilence()-h.since(heard), func() { replica.detach(h, session, hosts.Ending{Silent: true, LastHeard: heard}) })
	}
	h.machine, h.session, h.replica = nil, nil, nil
}

func (h *host) powerOff() {
	h.powered = false
	h.endSidecars()
	h.stopAgent()
}

func (h *host) linkEnded(refusal *onboardingv1.Refusal) {
	h.session, h.replica, h.stale = nil, nil, true
	h.facts.Connected, h.facts.Unreachable, h.reconnect = false, true, h.now.Add(time.Duration(1+len(h.log)%3)*time.Second)
	h.reports.LinkEnded()
	if refusal.GetReason() == onboardingv1.Refusal_REASON_EVICTED {
		h.facts.Barred, h.facts.Offer = true, nil
	}
}

// advance lets a second pass for the link and the sidecar.
func (h *host) advance() {
	if !h.powered {
		return
	}
	h.superviseSidecar()
	if h.machine == nil {
		return
	}
	switch {
	case h.session != nil && h.api.down && h.cuts == 0 && h.since(h.api.downSince) >= timing().Lease():
		h.replica.detach(h, h.session, hosts.Ending{})
		h.linkEnded(nil)
	case h.session != nil && h.cuts == 0:
		h.heard = h.now
	case h.session != nil && h.since(h.heard) >= timing().LinkSilence():
		h.replica.detach(h, h.session, hosts.Ending{Silent: true, LastHeard: h.heard})
		h.linkEnded(nil)
	case h.session == nil && h.reports.Last != nil && !h.now.Before(h.reconnect):
		h.connect()
	}
	if wake := h.machine.Wake; !wake.IsZero() && !h.now.Before(wake) {
		h.stale = true
	}
}

func (h *host) connect() {
	choice := len(h.log) + int(h.now.Unix()) + h.balance>>(slices.Index(h.hosts, h)%2)
	r := h.replicas[choice%2]
	if !r.working() {
		r = h.replicas[(choice+1)%2]
	}
	h.reconnect = h.now.Add(2 * time.Second)
	if h.cuts > 0 || !r.working() {
		h.stale, h.facts.Unreachable = h.stale || !h.facts.Unreachable, true
		return
	}
	if h.stored.enrollment.Spec.Evicted {
		if !h.facts.Barred {
			h.linkEnded(&onboardingv1.Refusal{Reason: onboardingv1.Refusal_REASON_EVICTED})
		}
		return
	}
	h.session = r.attach(h)
	if h.session != nil {
		h.replica, h.heard, h.stale = r, h.now, true
		h.facts.Connected, h.facts.Unreachable, h.facts.Barred = true, false, false
	}
}

func (h *host) active() *state.Deployment { return h.disk.Active }

func cannotStart(sidecar *state.Deployment) bool {
	return sidecar != nil && (sidecar.Version == crashes || strings.Contains(sidecar.Sidecar().GetProxyConfig(), badLabel))
}

// reachesIstiod follows the tunnel's rule: it leads to the group's revision, and to the one that the host has proven.
func (h *host) reachesIstiod(sidecar *state.Deployment) bool {
	revision, stored := sidecar.Sidecar().GetRevision(), h.stored
	allowed := revision == h.group.settings.revision || revision == stored.enrollment.Spec.Proven.Revision ||
		stored.registration != nil && revision == stored.registration.Status.Sidecar.ProvenRevision
	return allowed && h.cuts == 0 && (h.replicas[0].up || h.replicas[1].up)
}

func (h *host) appAnswers() bool {
	return !h.appDown && !h.group.dependencyDown && h.active() != nil && h.active().Version != breaksApp
}

func (h *host) sidecarAnswers() bool { return h.powered && h.run.Ready() }

func (h *host) verdictOf(spec *onboardingv1.Probe, last *probe.Verdict) *probe.Verdict {
	passing := h.appAnswers() && spec.GetTcp().GetPort() != wrongPort
	if last != nil && last.Passing == passing {
		return last
	}
	h.stale = true
	if passing {
		return &probe.Verdict{Passing: true}
	}
	return &probe.Verdict{Message: "it fails"}
}

func (h *host) superviseSidecar() {
	run, m := &h.run, h.machine
	if m != nil && m.Phase == lifecycle.Draining {
		h.endSidecars()
		h.facts.Stopped, h.stale = true, true
		return
	}
	h.supervise(run, h.active(), m != nil && m.Start)
	if next := h.disk.Next(); next != nil && h.powered {
		h.supervise(&h.next, next, m != nil)
	}
	if !h.powered {
		return
	}
	h.superviseDrains()
	if m != nil && run.WasReady {
		run.Probe = h.verdictOf(h.active().Config.GetProbe(), run.Probe)
		run.WasPassing = run.WasPassing || run.Probe.Passing
		if m.NewProbe != nil {
			run.NewProbe = h.verdictOf(m.NewProbe.Spec, run.NewProbe)
		}
	}
}

// hear takes what the plane has sent.
func (h *host) hear() {
	s := h.session
	if s == nil || h.cuts > 0 {
		return
	}
	if s.refusal != nil {
		h.replica.detach(h, s, hosts.Ending{})
		h.linkEnded(s.refusal)
		return
	}
	for _, account := range s.accounts {
		if !slices.Contains(h.tokens, account) {
			h.tokens, h.stale = append(h.tokens, account), true
		}
	}
	if s.boot != nil && !proto.Equal(s.boot, h.facts.Offer) {
		h.facts.Offer, h.stale = s.boot, true
	}
	if s.standing != nil {
		h.reports.Hear(s.standing)
		h.stale = true
	}
	s.boot, s.standing = nil, nil
}

// decide is a turn of the agent's loop, and reports whether it had anything to do.
func (h *host) decide() (busy bool) {
	h.hear()
	if h.machine == nil {
		return false
	}
	if h.stale {
		h.stale, busy = false, true
		h.stepMachine()
	}
	if s := h.session; s != nil && h.cuts == 0 && s.link.State != h.reports.Last {
		s.link.State, h.replica.seat(h).queued, busy = h.reports.Last, true, true
	}
	if h.machine.Phase == lifecycle.Out && h.facts.Exit == "shutdown" {
		h.stopAgent()
		h.powerOff()
		if h.stayOff > 0 {
			h.after(h.stayOff, h.powerOn)
		}
	}
	return busy
}

func (h *host) stepMachine() {
	m, f := h.machine, &h.facts
	if f.Exit != "shutdown" {
		f.Exit = map[bool]string{true: "evicted"}[f.Barred]
	}
	f.Now, f.Local, f.Run, f.Permit = h.now, h.local, h.run, h.reports.Permit
	f.Withdrawn, f.Deregistered = h.reports.Withdrawn(), h.reports.Deregistered()
	f.Run.Prepared, f.HasCredential = true, slices.Contains(h.tokens, m.Sidecars.Active.Sidecar().GetServiceAccount())
	run, swaps, tried, phase, active := m.Run, m.Swaps, m.NewProbe, m.Phase, m.Sidecars.Active
	f.Next, f.Room = h.next, h.room()
	m.Step(*f)
	if m.Run != run {
		h.run, f.Stopped = lifecycle.Run{}, false
	}
	if m.Run == run {
		h.followSwap(swaps)
	}
	if m.NewProbe != tried {
		h.run.NewProbe = nil
	}
	h.disk.Sidecars, f.Run = m.Sidecars, h.run
	h.stale = m.Sidecars.Active.Sidecar().GetServiceAccount() != active.Sidecar().GetServiceAccount() || m.Run != run
	h.checkStep(phase, active)

	ports := lifecycle.PortFacts{Config: m.Config(f.Offer), Defaults: onboardingv1.CurrentDefaults, OnTrial: m.Sidecars.Trial != nil, Barred: f.Barred}
	if ports.Config != nil {
		ports.Captured = &capture.Closure{Ports: []uint16{appPort}}
	}
	if h.run.Ready() {
		ports.Demanded, h.watch.demandedTLS = func(captured []uint16) []uint16 { return captured }, true
	}
	h.disk.Ports = lifecycle.NextPorts(h.disk.Ports, ports)

	report := &onboardingv1.HostState{
		Addresses: h.addresses, Health: m.Health, Sidecar: m.SidecarState(*f),
		Leaving: (m.Phase == lifecycle.Deregistering || m.Phase == lifecycle.Out) && !f.Barred,
	}
	if h.label != "" {
		report.Labels = map[string]string{"own": h.label}
	}
	report.Sidecar.Defaults = onboardingv1.CurrentDefaults
	h.reports.Next(report)
}

// restless reports whether time alone will change something about the host.
func (h *host) restless() bool {
	if h.machine != nil && (!h.machine.Wake.IsZero() || len(h.disk.Running()) > 1 || h.session == nil && !h.stored.enrollment.Spec.Evicted) {
		return true
	}
	waiting := slices.ContainsFunc(h.replicas[:], func(r *replica) bool { return !r.seat(h).wake.IsZero() })
	return waiting || h.session == nil && (h.stored.registration != nil || h.stored.entry != nil)
}

func sameStanding(a, b *onboardingv1.Standing) bool {
	return b != nil && a.GetSequence() == b.GetSequence() && proto.Equal(a, b)
}

func (h *host) describe() string {
	text := fmt.Sprintf("%s: powered %t, linked %t, gets traffic %t, says {%v} {%v}, hears {%v} {%v}",
		h.name, h.powered, h.session != nil, getsTraffic(h.stored.entry), h.reports.Last.GetHealth(), h.reports.Last.GetSidecar(), h.reports.Standing.GetHealth(), h.reports.Permit)
	if record := h.stored.registration; record != nil {
		text += fmt.Sprintf(", registered as %+v with %+v", record.Status.Condition("Healthy").Reason, record.Status.Silence)
	}
	return text
}
