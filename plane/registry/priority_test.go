package registry

import (
	"context"
	"slices"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/replica"
)

// oneRecord is a cache in which every host has the same registration.
type oneRecord struct {
	client.Client
	record registration.WorkloadAutoRegistration
}

func (c *oneRecord) Get(_ context.Context, _ client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	if record, ok := into.(*registration.WorkloadAutoRegistration); ok {
		*record = c.record
	}
	return nil
}

// idleRegistry has a queue, and no worker.
func idleRegistry(t *testing.T) *Registry {
	r := New(Options{Cluster: kube.Cluster{Client: new(oneRecord)}, Replica: replica.New(nil, "", "self", time.Minute, nil)})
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

func attach(t *testing.T, r *Registry, host, machine string, returning bool) *Session {
	t.Helper()
	session, err := r.Attach(t.Context(), Arrival{Enrollment: enrolled(host), Hello: &onboardingv1.Hello{Machine: machine}, State: healthy(true), Returning: returning})
	if err != nil {
		t.Fatal(err)
	}
	return session
}

func TestWithdrawalsGoFirstAndNewHostsLast(t *testing.T) {
	r := idleRegistry(t)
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
	r := idleRegistry(t)
	record := &registration.WorkloadAutoRegistration{Status: registration.Status{Machine: "original"}}
	record.Name, record.Spec.Identity.JoinToken = "vm", new(registration.JoinTokenIdentity)
	if attach(t, r, "vm", "copy", true); r.Linked(record) {
		t.Error("a copy keeps a silent host in the mesh")
	}
	session := attach(t, r, "vm", "original", true)
	if !r.Linked(record) {
		t.Error("a host that is back could be withdrawn before its record is written")
	}
	if r.Detach(session, Ending{}); r.Linked(record) {
		t.Error("a link that has ended still counts")
	}
}
