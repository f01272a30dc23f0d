package simulation

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"pgregory.net/rapid"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/hosts"
	"mesh.internal/onboarding/sidecar/bootfiles"
)

// history draws a fleet and what befalls it. It ends every fault, and lets the fleet come to rest.
func history(t *rapid.T, shared *templates) {
	w := newWorld(t, shared)
	w.routable, w.balance = rapid.Bool().Draw(t, "routable"), uniform(t, 4, "balance")
	w.cramped = pick(w, "cramped", "none", "some", "all")
	for _, size := range rapid.SliceOfN(rapid.SampledFrom([]int{0, 1, 2, 2, 3, 3, 4, 5, 8}), 1, 2).Draw(t, "sizes") {
		w.addGroup(size)
	}
	w.run(6 * time.Second)
	events := w.events()
	for range rapid.IntRange(1, 8).Draw(t, "events") {
		event := events[uniform(t, len(events), "event")]
		w.note("--", event.name)
		event.do(w.groups[uniform(t, len(w.groups), "group")])
		w.run(w.span(0, 0, 1, 2, 4, 7, 12, 30))
	}
	w.settle()
	w.checkAtRest()
}

// uniform gives each choice about the same chance, where rapid's own draws favour the first.
func uniform(t *rapid.T, choices int, label string) int {
	return rapid.IntRange(0, 1<<16).Draw(t, label) * 7919 % choices
}

func pick[T any](w *world, label string, choices ...T) T {
	choice := choices[uniform(w.t, len(choices), label)]
	w.note("  ", label, fmt.Sprint(choice))
	return choice
}

func (w *world) span(seconds ...int) time.Duration {
	return time.Duration(pick(w, "seconds", seconds...)) * time.Second
}

// outage draws a time that is shorter than every timer, or longer than some, or than all.
func (w *world) outage() time.Duration { return w.span(2, 8, 15, 30, 50, 130) }

type event struct {
	name string
	do   func(*group)
}

func (w *world) events() []event {
	onHost := func(name string, do func(*host)) event {
		return event{name, func(g *group) {
			if len(g.members) == 0 {
				return
			}
			h := g.members[uniform(w.t, len(g.members), "host")]
			// The host that a change has reached is the one whose faults matter most.
			for _, each := range g.members {
				if (each.disk.Trial != nil || each.disk.Rejected != "") && rapid.Bool().Draw(w.t, "canary") {
					h = each
				}
			}
			w.note("  ", h.name)
			do(h)
		}}
	}
	edit := func(name string, do func(*group)) event { return event{name, func(g *group) { do(g); g.touch() }} }
	rollOut := edit("rollout", w.rollOut)
	return []event{
		rollOut, rollOut, rollOut,
		edit("edit", func(g *group) { g.settings.label = pick(w, "label", "one", "two", badLabel) }),
		edit("edit of the identity", func(g *group) {
			g.settings.account, g.settings.revision = pick(w, "account", "first", "second"), pick(w, "revision", "default", "canary")
			g.settings.label = pick(w, "label", g.settings.label, badLabel)
		}),
		edit("edit of the probe", func(g *group) { g.settings.probePort = pick[uint32](w, "port", 1, wrongPort) }),
		edit("edit of the budget", func(g *group) { g.settings.budget = pick(w, "budget", "2", "50%") }),
		edit("pause or resume", func(g *group) {
			if g.rollout != nil {
				g.rollout.Paused, g.rollout.Attempt = pick(w, "paused", false, true), g.rollout.Attempt+pick[int32](w, "attempt", 0, 1)
			}
		}),
		{"join", func(g *group) { w.addHost(g) }},
		{"own labels or settings", w.changeEveryHost},
		{"bulk cordon", func(g *group) {
			for _, h := range g.members {
				h.order(func(spec *onboarding.EnrollmentSpec) { spec.CordonQueued = !spec.Cordoned })
				w.after(w.outage(), h.uncordon)
			}
		}},
		{"dependency fails", func(g *group) { g.dependencyDown = true; w.after(w.outage(), func() { g.dependencyDown = false }) }},
		onHost("application fails", func(h *host) { h.appDown = true; w.after(w.outage(), func() { h.appDown = false }) }),
		onHost("cordon", func(h *host) {
			h.order(func(spec *onboarding.EnrollmentSpec) { spec.Cordoned, spec.CordonQueued = true, false })
			w.after(w.outage(), h.uncordon)
		}),
		onHost("evict", func(h *host) { h.order(func(spec *onboarding.EnrollmentSpec) { spec.Evicted = true }) }),
		onHost("reboot", func(h *host) { h.facts.Exit, h.stayOff, h.stale = "shutdown", w.span(0, 3, 20), true }),
		onHost("reboot", func(h *host) { h.facts.Exit, h.stayOff, h.stale = "shutdown", w.span(3, 20), true }),
		onHost("power cut", func(h *host) {
			h.powerOff()
			if pick(w, "returns", false, true) {
				w.after(w.outage(), h.powerOn)
			}
		}),
		onHost("agent crashes", func(h *host) { h.stopAgent(); w.after(w.outage(), h.startAgent) }),
		onHost("partition", func(h *host) { h.cut(w.outage()) }),
		onHost("a replica dies between two writes", func(h *host) { h.crashReplica = w.outage() }),
		{"the load balancer fails", func(*group) {
			span := w.outage()
			for _, h := range w.hosts {
				h.cut(span)
			}
		}},
		{"a replica dies", func(*group) { w.replicas[pick(w, "replica", 0, 1)].kill(w.outage()) }},
		{"a cache falls behind", func(*group) {
			span := w.outage()
			w.troubleFor(span)
			w.replicas[pick(w, "replica", 0, 1)].freeze(pick(w, "kinds", hosts.Registration, hosts.Entry, hosts.GroupState, ^hosts.Objects(0)), span)
		}},
		{"the API server is down", func(*group) { w.stopAPIServer() }},
		{"writes are refused", func(*group) { w.refuseWrites() }},
	}
}

func (w *world) rollOut(g *group) {
	next := &onboarding.SidecarRolloutSpec{
		Version: pick(w, "version", goodVersion, goodVersion, firstVersion, crashes, breaksApp, killsHost), Canary: pick[int32](w, "canary", 1, 1, 2),
		MaxUnavailable: new(intstr.Parse(pick(w, "maxUnavailable", "1", "2", "50%"))),
		Soak:           &metav1.Duration{Duration: w.span(2, 10)}, ReadyTimeout: &metav1.Duration{Duration: 10 * time.Second},
	}
	if g.rollout != nil {
		next.Attempt = g.rollout.Attempt + 1
	}
	g.rollout = next
}

// changeEveryHost is what a configuration manager does.
func (w *world) changeEveryHost(g *group) {
	change := pick(w, "change", "label", "settings")
	for _, h := range g.members {
		h.stale = true
		if change == "settings" {
			h.local = &bootfiles.Local{StatusPort: h.local.StatusPort + 1}
		} else {
			h.label += "x"
		}
	}
}

func (h *host) uncordon() {
	h.order(func(spec *onboarding.EnrollmentSpec) { spec.Cordoned, spec.CordonQueued = false, false })
}

func (h *host) cut(span time.Duration) {
	h.cuts++
	h.after(span, func() { h.cuts-- })
}

// stopAPIServer leaves each cache behind for a while afterwards, as informers are.
func (w *world) stopAPIServer() {
	if w.api.down {
		return
	}
	span, behind := w.outage(), w.span(0, 10, 40)
	w.api.down, w.api.downSince = true, w.now
	w.troubleFor(span + behind + 2*timing().Lease())
	w.elect()
	for _, r := range w.replicas {
		r.freeze(^hosts.Objects(0), span+behind)
	}
	w.after(span, func() {
		w.api.down = false
		for _, r := range w.replicas {
			if span >= timing().Lease() {
				r.reachable = w.now
			}
		}
	})
}

func (w *world) refuseWrites() {
	kinds := pick(w, "writes",
		[]hosts.WriteKind{hosts.CreateEntry, hosts.UpdateEntry},
		[]hosts.WriteKind{hosts.WithdrawEntry, hosts.UpdateEntryStatus},
		[]hosts.WriteKind{hosts.DeleteEntry},
		[]hosts.WriteKind{hosts.CreateRegistration, hosts.UpdateRegistration},
		[]hosts.WriteKind{hosts.UpdateRegistrationStatus},
		[]hosts.WriteKind{hosts.UpdateEnrollment})
	span := w.outage()
	if until := w.now.Add(span); until.After(w.refusedUntil) {
		w.refusedUntil = until
	}
	// No other refusal is an excuse for a late withdrawal.
	if kinds[0] == hosts.WithdrawEntry || kinds[0] == hosts.UpdateRegistrationStatus {
		w.troubleFor(span + 4*time.Second)
	}
	for _, kind := range kinds {
		w.api.refuses[kind]++
		w.after(span, func() { w.api.refuses[kind]-- })
	}
}
