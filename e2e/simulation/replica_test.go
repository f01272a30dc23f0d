package simulation

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/hosts"
	"mesh.internal/onboarding/plane/rollout"
	"mesh.internal/onboarding/plane/routes"
)

// replica gives the plane's real decisions their inputs, as the plane's watches and its sweeper do.
type replica struct {
	*world
	name string
	up   bool
	// reachable is when it last came up, or got back in touch with the API server.
	started, died, reachable time.Time
	seats                    map[*host]*seat
	// frozen is nil while its cache is up to date.
	frozen *frozenCache

	liveness *hosts.Liveness
	verdicts map[types.NamespacedName]hosts.Verdict
}

// seat is a host's place in a replica's queue and its table of sessions.
type seat struct {
	queued  bool
	wake    time.Time
	session *session
}

type session struct {
	link   hosts.Link
	memory *hosts.Memory
	// These wait for the host while its network is cut.
	boot     *onboardingv1.BootConfig
	accounts []string
	standing *onboardingv1.Standing
	refusal  *onboardingv1.Refusal
	// sent is what the host has been given.
	sentBoot     bootKey
	sentStanding *onboardingv1.Standing
}

// frozenCache is a cache whose watches of some kinds have stalled.
type frozenCache struct {
	kinds   hosts.Objects
	records map[*host]records
	states  map[*group]*onboarding.GroupState
}

func (r *replica) start() {
	r.up, r.started, r.reachable, r.seats, r.frozen, r.liveness = true, r.now, r.now, map[*host]*seat{}, nil, nil
	r.queueAll()
}

func (r *replica) seat(h *host) *seat {
	if r.seats[h] == nil {
		r.seats[h] = new(seat)
	}
	return r.seats[h]
}

func (r *replica) queueAll() {
	for _, h := range r.hosts {
		r.seat(h).queued, h.group.stale = true, true
	}
}

func (r *replica) working() bool { return r.up && !r.api.down }

func (w *world) elect() {
	if w.leader != nil && !w.leader.working() {
		w.leader, w.electAt = nil, w.now.Add(timing().Lease())
	}
	for _, r := range w.replicas {
		if w.leader == nil && r.working() && !w.now.Before(w.electAt) {
			w.leader, r.liveness, r.verdicts = r, hosts.NewLiveness(timing(), w.now), nil
			r.queueAll()
		}
	}
}

func (r *replica) freeze(kinds hosts.Objects, span time.Duration) {
	if r.frozen != nil {
		return
	}
	frozen := &frozenCache{kinds: kinds, records: map[*host]records{}, states: map[*group]*onboarding.GroupState{}}
	for _, h := range r.hosts {
		frozen.records[h] = h.stored
	}
	for _, g := range r.groups {
		frozen.states[g] = g.state
	}
	r.frozen = frozen
	since := r.now
	r.after(span, func() {
		if r.frozen == frozen {
			// What a dead replica left half written is seen only now.
			if r.crashed.After(since) && r.crashed.Before(r.now) {
				r.crashed = r.now
			}
			r.frozen = nil
			r.queueAll()
		}
	})
}

func (r *replica) cached(h *host) records {
	seen := h.stored
	if r.frozen != nil {
		copyRecords(&seen, r.frozen.records[h], r.frozen.kinds)
	}
	return seen
}

func copyRecords(to *records, from records, kinds hosts.Objects) {
	if kinds&hosts.Enrollment != 0 {
		to.enrollment = from.enrollment
	}
	if kinds&hosts.Registration != 0 {
		to.registration = from.registration
	}
	if kinds&hosts.Entry != 0 {
		to.entry = from.entry
	}
}

func (r *replica) cachedState(g *group) *onboarding.GroupState {
	if r.frozen != nil && r.frozen.kinds&hosts.GroupState != 0 {
		return r.frozen.states[g]
	}
	return g.state
}

// holder returns the replica that a registration names, and whether this one takes it to be alive.
func (r *replica) holder(record *registration.WorkloadAutoRegistration) (*replica, bool) {
	if record == nil || record.Status.ActiveAgentConnection == nil {
		return nil, false
	}
	named := record.Status.ActiveAgentConnection
	holder := r.replicas[slices.IndexFunc(r.replicas[:], func(each *replica) bool { return each.name == named.ConnectedTo })]
	leased := holder.up || r.since(holder.died) < timing().Lease() || r.since(r.reachable) < timing().Lease()
	return holder, leased && !named.Since.Time.Before(holder.started)
}

// reconcile runs a pass if a host is due for one, and reports whether it was.
func (r *replica) reconcile(h *host) bool {
	seat := r.seat(h)
	if !r.working() || !seat.queued && (seat.wake.IsZero() || r.now.Before(seat.wake)) {
		return false
	}
	seat.queued, seat.wake = false, time.Time{}
	store := &store{replica: r, host: h, session: seat.session}
	v := &hosts.View{Now: r.now, Key: h.key, Timing: timing(), Replica: r.name, Leading: r.leader == r, Verdict: r.verdicts[h.key], Memory: new(hosts.Memory)}
	if seat.session != nil {
		v.Link, v.Memory = new(seat.session.link), seat.session.memory
	}
	store.fill(v, r.cached(h), r.cachedState(h.group), ^hosts.Objects(0))
	decision, err := hosts.Pass(context.Background(), v, store)
	switch session := seat.session; {
	case errors.Is(err, errCrashed):
		return true
	case err != nil:
		r.fail("a pass over %s failed: %v", h.name, err)
	case session == nil:
	case session.link.Ending != nil:
		seat.session = nil
	case decision.Refusal != nil:
		session.refusal = decision.Refusal
	case decision.Standing != nil && !sameStanding(decision.Standing, session.sentStanding):
		session.standing, session.sentStanding = decision.Standing, decision.Standing
	}
	// Its own writes would queue the host again, to no effect.
	seat.queued = false
	if decision.Wake > 0 {
		seat.wake = r.now.Add(decision.Wake)
	}
	return true
}

func (r *replica) sweep() {
	if r.now.Unix()%int64(timing().Sweep().Seconds()) != 0 {
		return
	}
	fleet := hosts.Fleet{Now: r.now, Reachable: r.reachable, MaxSilence: func(hosts.Member) time.Duration { return maxSilence }}
	for _, h := range r.hosts {
		seen, session := r.cached(h), r.seat(h).session
		r.keepHouse(h, seen)
		if holder, alive := r.holder(seen.registration); seen.registration != nil {
			fleet.Members = append(fleet.Members, hosts.Member{
				Registration: seen.registration, Enrollment: seen.enrollment, Group: h.group.key(),
				Connected: alive || session != nil && session.link.Ending == nil, HolderNeverSeen: holder == r || holder != nil && !holder.up && holder.died.Before(r.reachable),
				HolderLate: session == nil && holder != nil && !holder.up && r.since(holder.died) > timing().Lease()*3/5,
			})
		}
	}
	if r.verdicts == nil && !slices.ContainsFunc(fleet.Members, func(m hosts.Member) bool { return !m.Connected }) {
		return
	}
	findings := r.liveness.Sweep(fleet)
	r.verdicts = findings.Verdicts
	if !slices.ContainsFunc(fleet.Members, func(m hosts.Member) bool { return !m.Connected }) {
		r.verdicts = nil
	}
	for _, h := range r.hosts {
		if _, due := findings.Verdicts[h.key]; due {
			r.seat(h).queued = true
		}
		if i := slices.IndexFunc(findings.Ask, func(m hosts.Member) bool { return m.Registration.Name == h.name }); i >= 0 {
			r.liveness.NoteAnswer(findings.Ask[i].Registration.UID, r.routable && h.sidecarAnswers(), r.now.Add(time.Millisecond))
		}
	}
}

// keepHouse notes on an enrollment whether its host has a registration.
func (r *replica) keepHouse(h *host, seen records) {
	if absent := seen.registration == nil; seen.enrollment == h.stored.enrollment && absent != (seen.enrollment.Spec.AbsentSince != nil) {
		h.order(func(spec *onboarding.EnrollmentSpec) {
			spec.AbsentSince = nil
			if absent {
				spec.AbsentSince = &metav1.Time{Time: r.now}
			}
		})
	}
}

func (r *replica) advanceRollout(g *group) {
	if !g.stale {
		return
	}
	g.stale = false
	registrations := func(of func(*host) records) (all []*registration.WorkloadAutoRegistration) {
		for _, h := range g.members {
			if record := of(h).registration; record != nil {
				all = append(all, record)
			}
		}
		return all
	}
	seen := r.cachedState(g)
	out, _ := rollout.Advance(rollout.Group{
		Now: r.now, UID: g.name, Template: r.templates.of(g.name, g.settings).template, Plan: g.plan(g.settings),
		Hosts: registrations(r.cached), State: seen.Spec, Status: g.status,
	}, func() ([]*registration.WorkloadAutoRegistration, error) {
		return registrations(func(h *host) records { return h.stored }), nil
	})
	was, is := seen.Spec, out.State
	sameForAll := was.Halt == is.Halt && was.Stopped == is.Stopped && was.Proven == is.Proven && (g.rollout == nil || g.status.ProvenVersion == out.Status.ProvenVersion)
	if !sameForAll || was.Completed != is.Completed || !slices.Equal(was.Turns, is.Turns) {
		// The write is a compare-and-swap.
		if seen != g.state {
			return
		}
		g.checkTurns(is)
		g.state, g.stale, r.api.written = &onboarding.GroupState{Spec: is}, true, r.now
		for _, h := range g.members {
			if !sameForAll || was.TurnOf(h.name) != is.TurnOf(h.name) {
				h.changed()
			}
		}
	}
	if g.rollout != nil {
		g.status = out.Status
	}
	g.checkStatus(out.Status)
}

// errCrashed ends the pass of a replica that dies between two writes.
var errCrashed = errors.New("the replica has died")

// store is the outside of one pass.
type store struct {
	*replica
	host    *host
	session *session
}

func (s *store) fill(v *hosts.View, from records, state *onboarding.GroupState, kinds hosts.Objects) {
	seen, g := records{v.Enrollment, v.Registration, v.Entry}, s.host.group
	copyRecords(&seen, from, kinds)
	v.Enrollment, v.Registration, v.Entry = seen.enrollment, seen.registration, seen.entry
	_, v.HolderAlive = s.holder(v.Registration)
	if kinds&hosts.GroupState == 0 {
		return
	}
	built := s.templates.of(g.name, g.settings)
	v.Group, v.GroupState = built.group, state.Spec
	if v.Link == nil {
		return
	}
	v.Settings = hosts.Settings{
		Revision: g.settings.revision, Template: built.template, Plan: g.plan(g.settings), Packages: s.templates.find,
		Routes: func(routes.Entry) routes.Routes { return nil }, Holders: func(string) []hosts.Holder { return nil },
	}
	if v.Link.State.GetSidecar().GetGeneration() == "" || v.Enrollment == nil || v.Enrollment.Spec.Proven.Revision == "" {
		v.Settings.Proven = s.templates.restore(state.Spec.Proven.Inputs)
	}
}

func (s *store) Reread(_ context.Context, v *hosts.View, kinds hosts.Objects) error {
	s.fill(v, s.host.stored, s.host.group.state, kinds)
	return nil
}

func (s *store) Write(_ context.Context, _ *hosts.View, write *hosts.Write) error {
	err := s.host.write(write)
	if err == nil && s.host.crashReplica > 0 {
		downFor := s.host.crashReplica
		s.host.crashReplica, s.crashed = 0, s.now.Add(downFor)
		s.kill(downFor)
		return errCrashed
	}
	return err
}

// bootKey is all that a boot config of the simulation depends on. Making one only when this changes halves a history's time.
type bootKey struct {
	settings                                    settings
	release, proven, inputs, version, hostLabel string
	revision                                    string
	halted, isNew                               bool
}

func (s *store) Deliver(_ context.Context, v *hosts.View, config *hosts.Config) hosts.Supply {
	g, running := s.host.group, v.Link.State.GetSidecar()
	key := bootKey{
		settings: g.settings, release: v.Settings.Plan.Release(), proven: g.status.ProvenVersion, inputs: v.GroupState.Proven.Inputs,
		version: running.GetVersion(), revision: running.GetRevision(), hostLabel: v.Link.State.GetLabels()["own"],
		halted: v.GroupState.Halt.Message != "", isNew: running.GetGeneration() == "",
	}
	s.session.accounts = config.Accounts
	if key != s.session.sentBoot {
		s.session.sentBoot, s.session.boot = key, shrink(config.Boot())
	}
	return hosts.Supply{}
}

// shrink leaves of a boot config what the agent's decisions read, since copying the rest would take most of the time.
func shrink(config *onboardingv1.BootConfig) *onboardingv1.BootConfig {
	sidecar := config.GetSidecar()
	sidecar.ProxyConfig, sidecar.Environment = sidecar.GetEnvironment()["ISTIO_METAJSON_LABELS"], nil
	config.Injection, config.Capture = nil, nil
	return config
}

func (r *replica) kill(downFor time.Duration) {
	if !r.up {
		return
	}
	r.note("killed", r.name)
	r.up, r.died = false, r.now
	r.troubleFor(downFor + 2*timing().Lease())
	for _, h := range r.hosts {
		if h.replica == r {
			h.linkEnded(nil)
		}
	}
	r.elect()
	r.after(downFor, r.start)
}

// attach opens a link, unless another boot of the host still has one here.
func (r *replica) attach(h *host) *session {
	seat := r.seat(h)
	if old := seat.session; old != nil && old.link.Ending == nil && old.link.Hello.GetInstance() != h.hello.GetInstance() {
		return nil
	}
	state := h.reports.Last
	seat.queued, seat.session = true, &session{
		link: hosts.Link{Hello: h.hello, Source: netip.IPv4Unspecified(), Since: r.now, State: state}, memory: new(hosts.Memory),
	}
	return seat.session
}

func (r *replica) detach(h *host, session *session, ending hosts.Ending) {
	if seat := r.seat(h); r.up && seat.session == session && session.link.Ending == nil {
		session.link.Ending, seat.queued = &ending, true
	}
}
