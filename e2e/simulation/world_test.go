package simulation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/hosts"
)

const (
	tick = time.Second

	lostAfter        = 24 * time.Second
	brakeLimit       = 90 * time.Second
	maxSilence       = 70 * time.Second
	propagationDelay = 2 * time.Second
	namespace        = "shop"
)

func timing() hosts.Timing {
	return hosts.Timing{LostAfter: lostAfter, RemoveAfter: 40 * time.Second, Grace: time.Minute, BrakeLimit: brakeLimit}
}

// world is one history's cluster, network and hosts.
type world struct {
	t   *rapid.T
	now time.Time
	// balance has a bit for every other host, which decides the replica that it links to first.
	balance int
	// cramped says which hosts cannot overlap their sidecars: none, some or all.
	cramped string
	// templates outlasts the history, since computing one costs more than the rest of it.
	templates *templates

	groups   []*group
	hosts    []*host
	replicas [2]*replica
	api      api
	// routable says that the plane can reach the hosts' sidecars.
	routable bool
	// electAt is when the leader's Lease runs out, and leader is nil until then.
	leader  *replica
	electAt time.Time
	// troubleUntil is when the plane will have got over its own last fault.
	troubleUntil time.Time
	// refusedUntil is when the API server stops refusing writes, and crashed when a replica that died between two writes is back.
	refusedUntil, crashed time.Time
	// later holds the ends of faults.
	later []pending
	// log tells what happened, for a history that fails.
	log []string
}

type pending struct {
	at time.Time
	do func()
}

func newWorld(t *rapid.T, shared *templates) *world {
	w := &world{t: t, now: time.Unix(1e9, 0), templates: shared}
	for i := range w.replicas {
		w.replicas[i] = &replica{world: w, name: fmt.Sprint("plane-", i)}
		w.replicas[i].start()
	}
	return w
}

func (w *world) after(wait time.Duration, do func()) {
	w.later = append(w.later, pending{w.now.Add(wait), do})
}

func (w *world) since(then time.Time) time.Duration { return w.now.Sub(then) }

func (w *world) note(what ...string) { w.log = append(w.log, fmt.Sprint(w.now.Unix()-1e9, "s ", what)) }

func (w *world) fail(format string, args ...any) {
	for _, line := range w.log {
		w.t.Log(line)
	}
	for _, g := range w.groups {
		w.t.Logf("%s: %+v, turns %+v, %+v", g.name, g.status, g.state.Spec.Turns, g.state.Spec.Halt)
	}
	for _, h := range w.hosts {
		if !getsTraffic(h.stored.entry) || strings.Contains(fmt.Sprintf(format, args...), h.name) {
			w.t.Log(h.describe())
		}
	}
	w.t.Fatalf("%ds: %s", w.now.Unix()-1e9, fmt.Sprintf(format, args...))
}

func (w *world) troubleFor(span time.Duration) {
	if until := w.now.Add(span); until.After(w.troubleUntil) {
		w.troubleUntil = until
	}
}

// planeIsWell reports whether nothing excuses the plane for being late.
func (w *world) planeIsWell() bool { return w.now.After(w.troubleUntil) }

// run lets some time pass.
func (w *world) run(span time.Duration) {
	for range span / tick {
		w.step()
	}
}

// step is one second. Messages that get through take no time, so it goes on until nobody has more to say.
func (w *world) step() {
	w.now = w.now.Add(tick)
	for i := 0; i < len(w.later); i++ {
		if due := w.later[i]; !due.at.After(w.now) {
			w.later, i = slices.Delete(w.later, i, i+1), i-1
			due.do()
		}
	}
	w.elect()
	for _, h := range w.hosts {
		h.advance()
	}
	if w.leader != nil {
		w.leader.sweep()
		for _, g := range w.groups {
			w.leader.advanceRollout(g)
		}
	}
	for rounds, busy := 0, true; busy; rounds++ {
		busy = false
		if rounds > 50 {
			w.fail("the hosts and the plane never stop talking")
		}
		for _, h := range w.hosts {
			busy = h.decide() || busy
			for _, r := range w.replicas {
				busy = r.reconcile(h) || busy
			}
		}
	}
	w.checkRules()
}

// settle runs until nothing is left to happen.
func (w *world) settle() {
	const longest, quietFor = 20 * time.Minute, 4 * time.Second
	for start, active := w.now, w.now; w.since(active) < quietFor; w.step() {
		if w.since(start) > longest {
			w.fail("the fleet has not come to rest in %s", longest)
		}
		if len(w.later) > 0 || w.leader == nil || w.since(w.api.written) <= tick || slices.ContainsFunc(w.hosts, (*host).restless) {
			active = w.now
		}
	}
}

func (w *world) addGroup(size int) *group {
	g := &group{world: w, name: fmt.Sprint("group", len(w.groups)), settings: settings{account: "first", revision: "default", budget: "1"}}
	g.state, g.status = new(onboarding.GroupState), onboarding.GroupRollout{Name: g.name}
	w.groups = append(w.groups, g)
	for range size {
		w.addHost(g)
	}
	return g
}
