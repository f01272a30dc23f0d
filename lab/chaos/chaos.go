// Package chaos is the seeded fault run. It keeps real calls flowing to three
// hosts while it kills and pauses the parts of the system and breaks their links.
package chaos

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/plane/crd/registration"
)

// Options describes a run.
type Options struct {
	// Seed fixes the faults, their order and their lengths, but not how the programs interleave.
	Seed   uint64
	Faults int
	// Direct has sidecars dial istiod, not the tunnel.
	Direct bool
}

// Result is what a run counted.
type Result struct {
	Faults map[Kind]int
	// Overlapping counts the faults that struck together with another.
	Overlapping int
	Tally       lab.Tally
	// Checks counts the times that the records were found to be exactly those of the live hosts.
	Checks int
	// Disturbed counts the times that a live host's entry was written during a round.
	Disturbed int
	Took      time.Duration
}

func (r Result) String() string {
	var text strings.Builder
	total := 0
	for _, kind := range Kinds() {
		total += r.Faults[kind]
		fmt.Fprintf(&text, "%4d  %s\n", r.Faults[kind], kind)
	}
	fmt.Fprintf(&text, "%d faults in %s, %d of them together with another\n", total, r.Took.Round(time.Second), r.Overlapping)
	fmt.Fprintf(&text, "%d of %d requests failed\n", len(r.Tally.Failures), r.Tally.Calls)
	fmt.Fprintf(&text, "%d checks found the registrations and entries to be exactly those of the live hosts\n", r.Checks)
	fmt.Fprintf(&text, "%d times a live host's entry was written during a round of faults", r.Disturbed)
	return text.String()
}

// host is a live host, and what a fault must not change.
type host struct {
	*lab.Host
	server  *lab.Server
	record  string
	sidecar int
}

type run struct {
	t      lab.T
	mesh   *lab.Mesh
	plane  *lab.Plane
	hosts  []host
	caller host
	client *lab.Client
	load   *lab.Load
	result Result
}

// Run fails t if a request fails, a sidecar restarts, or the records do not come
// right. The mesh must be alone in its lab.
func Run(t lab.T, m *lab.Mesh, options Options) Result {
	r := &run{t: t, mesh: m, result: Result{Faults: map[Kind]int{}}}
	m.AddGroup("server", lab.Proxyless, m.EchoProbe())
	m.AddGroup("client", lab.Proxyless)
	// Timers shorter than the defaults make a wrong withdrawal likelier, and let a dead host go within the run.
	r.plane = m.StartPlane(lab.PlaneOptions{Replicas: replicas, Direct: options.Direct, Flags: []string{"--lost-after", "15s", "--remove-after", "20s"}})
	r.caller = settled(r.plane.Join("client"), nil)
	for range servers {
		r.addServer()
	}
	r.client = r.caller.Dial("server")
	r.awaitTraffic()
	r.load = r.client.StartLoad()

	start := time.Now()
	for _, round := range schedule(options.Seed, options.Faults) {
		retired := r.replaceServer()
		before := r.entryVersions()
		if round.powerCut {
			retired.KillAll()
		} else {
			retired.Signal(syscall.SIGTERM)
		}
		retired.server.Kill()
		for _, step := range round.steps {
			r.strike(step)
		}
		r.check(before)
	}
	r.result.Tally, r.result.Took = r.load.StopClean(), time.Since(start)
	return r.result
}

func settled(h *lab.Host, server *lab.Server) host {
	status := h.AwaitServing()
	return host{Host: h, server: server, record: status.Host, sidecar: status.Sidecar.PID}
}

func (r *run) live() []host { return append(slices.Clone(r.hosts), r.caller) }

func (r *run) addServer() {
	joined := r.plane.Join("server")
	r.hosts = append(r.hosts, settled(joined, joined.Serve()))
}

// replaceServer adds a server and withdraws the oldest. That the calls follow
// shows that the client's success is not that of a frozen configuration.
func (r *run) replaceServer() (retired host) {
	r.addServer()
	r.awaitTraffic()
	retired, r.hosts = r.hosts[0], r.hosts[1:]
	retired.server.SetReady(false)
	r.awaitTraffic()
	return retired
}

func (r *run) awaitTraffic() {
	var hosts []*lab.Host
	for _, h := range r.hosts {
		hosts = append(hosts, h.Host)
	}
	r.client.AwaitServers(hosts...)
}

func (r *run) strike(s step) {
	ctx := r.t.Context()
	tally := r.load.Tally()
	r.t.Logf("%s  %d calls, %d failed; %v", time.Now().Format("15:04:05.000"), tally.Calls, len(tally.Failures), s.faults)
	errs := make([]error, len(s.faults))
	var striking sync.WaitGroup
	for i, f := range s.faults {
		r.result.Faults[f.Kind]++
		if len(s.faults) > 1 {
			r.result.Overlapping++
		}
		striking.Go(func() { errs[i] = r.inject(ctx, f) })
	}
	striking.Wait()
	r.mesh.Check(errors.Join(append(errs, sleep(ctx, s.rest))...))
	// A load that had stalled would fail no request either.
	r.load.AwaitCalls(10)
}

func (r *run) entryVersions() map[string]string {
	versions := map[string]string{}
	for _, entry := range r.mesh.Entries() {
		versions[entry.Name] = entry.ResourceVersion
	}
	return versions
}

func (r *run) check(before map[string]string) {
	for _, h := range r.live() {
		status := h.Await("to serve and be connected", func(s lab.Status) bool { return s.Serving && s.Link.Connected })
		if status.Sidecar.PID != h.sidecar {
			r.t.Errorf("the sidecar of %s was restarted", h.Name)
		}
	}
	r.mesh.Eventually("the records to be those of the live hosts", r.compareRecords)
	r.result.Checks++
	after := r.entryVersions()
	for _, h := range r.live() {
		if after[h.record] != before[h.record] {
			r.t.Logf("the entry of %s was written during the round; its events are %q", h.Name, r.faultsOf(h))
			r.result.Disturbed++
		}
	}
	r.awaitTraffic()
	for _, each := range r.plane.Replicas {
		r.mesh.Eventually(each.Name+" to be ready", func() error { return each.Spec.Ready(r.t.Context()) })
	}
}

func (r *run) compareRecords() error {
	describe := func(address string, good bool) string { return fmt.Sprintf("at %s, good: %t", address, good) }
	want, registrations, entries := map[string]string{}, map[string]string{}, map[string]string{}
	for _, h := range r.live() {
		want[h.record] = describe(h.Address, true)
	}
	for _, record := range r.mesh.Registrations() {
		registrations[record.Name] = describe(record.Status.Address, record.Status.Condition(registration.ConditionAgentConnected).Status == meta.ConditionTrue)
	}
	for _, entry := range r.mesh.Entries() {
		entries[entry.Name] = describe(entry.Spec.GetAddress(), lab.Healthy(entry))
	}
	if !maps.Equal(registrations, want) || !maps.Equal(entries, want) {
		return fmt.Errorf("the hosts are %q, the registrations %q and the entries %q", want, registrations, entries)
	}
	return nil
}

// faultsOf returns the events on a host's registration, which say why it was withdrawn.
func (r *run) faultsOf(h host) (faults []string) {
	var events core.EventList
	r.mesh.Check(r.mesh.Client.List(r.t.Context(), &events, client.InNamespace(r.mesh.Namespace), client.MatchingFields{"involvedObject.name": h.record}))
	for _, event := range events.Items {
		faults = append(faults, fmt.Sprintf("%s %s: %s", event.EventTime.Format("15:04:05.000"), event.Reason, event.Message))
	}
	return faults
}
