// Package chaos is the seeded fault run. It keeps HTTP calls flowing through Envoy, to three
// hosts and from them, while it kills and pauses the parts of the system and breaks their links.
package chaos

import (
	"errors"
	"fmt"
	"maps"
	"slices"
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
	// ShortOnly leaves out the faults that outlast --lost-after.
	ShortOnly bool
	// Changes adds rollouts and edits. The agents share a network namespace and may not change it, so it must have tcp_migrate_req on.
	Changes bool
}

// outside is a server that no fault touches. The hosts' own calls go to it.
const outside = "outside.example"

// host is a live host, and what a fault must not change.
type host struct {
	lab.HTTPHost
	record   string
	sidecar  int
	outbound *lab.Load
}

type run struct {
	t     lab.T
	mesh  *lab.Mesh
	plane *lab.Plane
	hosts []host
	// all has the retired hosts too.
	all      []host
	caller   host
	client   lab.Caller
	inbound  *lab.Load
	outbound []*lab.Load
	result   Result
	changes  *changes
}

// Run fails t if a sidecar restarts unasked or the records do not come right. Failed
// requests are in the result. The mesh must be alone in its lab.
func Run(t lab.T, m *lab.Mesh, options Options) Result {
	r := &run{t: t, mesh: m, result: Result{Faults: map[Kind]int{}}}
	m.AddHTTPGroup("server")
	m.AddHTTPGroup("client")
	r.startOutside()
	var sidecars string
	if options.Changes {
		sidecars = r.prepareChanges()
	}
	r.plane = m.StartPlane(lab.PlaneOptions{SidecarDir: sidecars, Replicas: replicas, Direct: options.Direct, Flags: []string{
		"--lost-after", lostAfter.String(), "--remove-after", removeAfter.String(),
	}})
	r.caller = r.join("client")
	for range servers {
		r.hosts = append(r.hosts, r.join("server"))
	}
	r.client = r.caller.Caller("server")
	r.awaitTraffic()
	r.inbound = r.client.StartLoad()

	start := time.Now()
	for _, round := range schedule(options) {
		retired := r.replaceServer()
		before := r.entryVersions()
		if round.powerCut {
			retired.KillAll()
		} else {
			retired.Signal(syscall.SIGTERM)
		}
		retired.App.Kill()
		for _, step := range round.steps {
			r.strike(step)
		}
		r.check(before)
	}
	for _, load := range append(r.outbound, r.inbound) {
		load.Stop()
	}
	r.result.Inbound, r.result.Outbound = r.tallies()
	if options.Changes {
		r.countSwaps()
	}
	r.result.Took = time.Since(start)
	return r.result
}

func (r *run) startOutside() {
	m := r.mesh
	port := m.Port()
	m.StartApp(outside, fmt.Sprint("127.0.0.1:", port))
	m.Apply(fmt.Sprintf(`
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: outside}
spec: {hosts: [%q], resolution: STATIC, ports: [{name: http, protocol: HTTP, number: %d, targetPort: %d}], endpoints: [{address: 127.0.0.1}]}
---
%s`, outside, m.ServicePort, port, lab.NoRetries(outside)))
}

// join returns a host that serves, and that has begun its own calls.
func (r *run) join(group string) host {
	joined := r.plane.JoinHTTP(group, "")
	status, caller := joined.AwaitServing(), joined.Caller(outside)
	caller.AwaitServers(&lab.Host{Name: outside})
	h := host{HTTPHost: joined, record: status.Host, sidecar: status.Sidecar.PID, outbound: caller.StartLoadOf(20)}
	r.outbound, r.all = append(r.outbound, h.outbound), append(r.all, h)
	return h
}

func (r *run) live() []host { return append(slices.Clone(r.hosts), r.caller) }

func (r *run) tallies() (inbound, outbound lab.Tally) {
	for _, load := range r.outbound {
		tally := load.Tally()
		outbound.Calls += tally.Calls
		outbound.Failures = append(outbound.Failures, tally.Failures...)
	}
	return r.inbound.Tally(), outbound
}

// replaceServer adds a server and withdraws the oldest. That the calls follow
// shows that the client's success is not that of a frozen configuration.
func (r *run) replaceServer() (retired host) {
	r.hosts = append(r.hosts, r.join("server"))
	r.awaitTraffic()
	retired, r.hosts = r.hosts[0], r.hosts[1:]
	retired.Run("cordon")
	r.awaitTraffic()
	retired.outbound.Stop()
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
	r.t.Logf("%s  %v", time.Now().Format("15:04:05.000"), s.faults)
	inboundBefore, outboundBefore := r.tallies()
	errs := make([]error, len(s.faults))
	var striking sync.WaitGroup
	for i, f := range s.faults {
		r.result.Faults[f.Kind]++
		if f.long() {
			r.result.Long++
		}
		if len(s.faults) > 1 {
			r.result.Overlapping++
		}
		striking.Go(func() { errs[i] = r.inject(ctx, f) })
	}
	striking.Wait()
	r.mesh.Check(errors.Join(append(errs, sleep(ctx, s.rest))...))
	// A load that had stalled would fail no request either.
	r.inbound.AwaitCalls(10)
	for _, h := range r.live() {
		h.outbound.AwaitCalls(2)
	}
	inbound, outbound := r.tallies()
	if in, out := len(inbound.Failures)-len(inboundBefore.Failures), len(outbound.Failures)-len(outboundBefore.Failures); in+out > 0 {
		r.result.Harmful = append(r.result.Harmful, fmt.Sprintf("%d to the hosts and %d from them, during %v", in, out, s.faults))
	}
}

func (r *run) entryVersions() map[string]string {
	versions := map[string]string{}
	for _, entry := range r.mesh.Entries() {
		versions[entry.Name] = entry.ResourceVersion
	}
	return versions
}

func (r *run) check(before map[string]string) {
	if r.changes != nil {
		r.finishChanges()
	}
	for _, h := range r.live() {
		status := h.Await("to serve and be connected", func(s lab.Status) bool { return s.Serving && s.Link.Connected })
		if status.Sidecar.PID != h.sidecar && r.changes == nil {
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
