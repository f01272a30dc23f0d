// Package replica is one copy of the plane among others: the Lease that shows
// it to be alive, and the election that picks one copy to clean up.
package replica

import (
	"context"
	"log/slog"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"mesh.internal/onboarding/plane/kube/naming"
)

const leaseLabel = "onboarding.mesh.internal/replica"

// Replica is this copy of the plane.
type Replica struct {
	name      string
	namespace string
	started   time.Time
	duration  time.Duration
	leases    coordinationclient.LeasesGetter
	log       *slog.Logger

	mu          sync.Mutex
	contact     func() Contact
	renewed     time.Time
	steadySince time.Time
	leadsSince  time.Time
	termOver    <-chan struct{}
	onElected   []func()
	peers       map[string]peer
	// seenAlive names the replicas that have renewed their Lease since steadySince.
	seenAlive map[string]bool
}

// New returns a replica whose Leases, in a namespace, last for a duration.
func New(leases coordinationclient.LeasesGetter, namespace, name string, duration time.Duration, log *slog.Logger) *Replica {
	return &Replica{
		name: name, namespace: namespace, duration: duration, leases: leases, log: log,
		started: time.Now().Truncate(time.Microsecond),
	}
}

// Name is what registrations give as connectedTo.
func (r *Replica) Name() string { return r.name }

// InTouch reports whether the replica's Lease is current. If it is not, the
// others take the replica for dead.
func (r *Replica) InTouch() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.inTouch()
}

// InTouchSince returns the time since which the replica's Lease has been current.
func (r *Replica) InTouchSince() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.steadySince
}

func (r *Replica) inTouch() bool { return time.Since(r.renewed) < r.duration }

// Start keeps the Lease and stands for election until ctx ends.
func (r *Replica) Start(ctx context.Context) error {
	var group sync.WaitGroup
	group.Go(func() { r.campaign(ctx) })
	defer group.Wait()

	ticker := time.NewTicker(r.duration / 5)
	defer ticker.Stop()
	for failing := false; ; {
		err := r.renew(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			r.log.Warn("cannot renew this replica's Lease", "error", err)
		}
		failing = err != nil
		select {
		case <-ticker.C:
		case <-ctx.Done():
			deleting, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			// A Lease that stays behind expires.
			_ = r.leases.Leases(r.namespace).Delete(deleting, leaseName(r.name), metav1.DeleteOptions{})
			cancel()
			return nil
		}
	}
}

func leaseName(replica string) string { return naming.Join("replica", replica) }

func (r *Replica) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, r.duration/2)
	defer cancel()
	leases := r.leases.Leases(r.namespace)
	all, err := leases.List(ctx, metav1.ListOptions{LabelSelector: leaseLabel})
	if err != nil {
		return err
	}
	now := time.Now()
	own := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: leaseName(r.name), Labels: map[string]string{leaseLabel: "true"}, Annotations: r.contactAnnotations()},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity:       &r.name,
			LeaseDurationSeconds: new(int32(r.duration.Seconds())),
			AcquireTime:          &metav1.MicroTime{Time: r.started},
			RenewTime:            &metav1.MicroTime{Time: now},
		},
	}
	for _, lease := range all.Items {
		if lease.Name == own.Name {
			own.ResourceVersion = lease.ResourceVersion
		}
	}
	if own.ResourceVersion == "" {
		_, err = leases.Create(ctx, own, metav1.CreateOptions{})
	} else {
		_, err = leases.Update(ctx, own, metav1.UpdateOptions{})
	}
	if err != nil {
		return err
	}
	for _, dead := range r.observe(now, all.Items) {
		options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &dead.ResourceVersion}}
		if err := leases.Delete(ctx, dead.Name, options); err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			return err
		}
	}
	return nil
}
