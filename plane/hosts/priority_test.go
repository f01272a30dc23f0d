package hosts

import (
	"net/netip"
	"slices"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

// idleHosts has a queue, and no worker.
func idleHosts(t *testing.T) *Hosts {
	r := New(Options{})
	r.queue = priorityqueue.New[reconcile.Request](t.Name())
	t.Cleanup(r.queue.ShutDown)
	close(r.started)
	return r
}

func enrolled(host string) *onboarding.Enrollment {
	return &onboarding.Enrollment{Spec: onboarding.EnrollmentSpec{Host: host}}
}

func healthy(is bool) *onboardingv1.HostState {
	return &onboardingv1.HostState{Health: &onboardingv1.Health{Healthy: is}}
}

func attach(t *testing.T, r *Hosts, host, machine string, returning bool) *Session {
	t.Helper()
	session, err := r.Attach(enrolled(host), &onboardingv1.Hello{Machine: machine}, netip.Addr{}, healthy(true), returning)
	if err != nil {
		t.Fatal(err)
	}
	return session
}

func TestWithdrawalsGoFirstAndNewHostsLast(t *testing.T) {
	r := idleHosts(t)
	next := func(n int) (hosts []string) {
		// Len waits for the queue to take in what was added.
		for range min(n, r.queue.Len()) {
			request, _ := r.queue.Get()
			r.queue.Done(request)
			hosts = append(hosts, request.Name)
		}
		return hosts
	}
	failing, flapping := attach(t, r, "failing", "", false), attach(t, r, "flapping", "", false)
	for range 10 {
		r.Report(flapping, healthy(true))
	}
	next(2)

	attach(t, r, "new", "", false)
	r.Report(flapping, healthy(false))
	attach(t, r, "returning", "", true)
	r.Report(failing, healthy(false))
	evicted := enrolled("evicted")
	evicted.Spec.Evicted = true
	r.withdrawals().Update(t.Context(), event.UpdateEvent{ObjectOld: enrolled("evicted"), ObjectNew: evicted}, nil)
	if got, want := next(5), []string{"failing", "evicted", "returning", "new", "flapping"}; !slices.Equal(got, want) {
		t.Errorf("the order was %v, want %v", got, want)
	}
}

func TestOnlyTheRegisteredMachinesOpenLinkCounts(t *testing.T) {
	r := idleHosts(t)
	record := &registration.WorkloadAutoRegistration{Status: registration.Status{Machine: "original"}}
	record.Name, record.Spec.Identity.JoinToken = "vm", new(registration.JoinTokenIdentity)
	attach(t, r, "vm", "copy", true)
	if r.linked(record) {
		t.Error("a copy keeps a silent host in the mesh")
	}
	session := attach(t, r, "vm", "original", true)
	if !r.linked(record) {
		t.Error("a host that is back could be withdrawn before its record is written")
	}
	r.Detach(session, Ending{})
	if r.linked(record) {
		t.Error("a link that has ended still counts")
	}
}
