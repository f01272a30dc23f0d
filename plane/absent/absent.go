// Package absent keeps an AbsentHost for each enrolled host that has no registration,
// so that a team sees all of its hosts with no right in the plane's namespace.
package absent

import (
	"context"
	"maps"
	"time"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/enroll"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/kube/naming"
	"mesh.internal/onboarding/plane/replica"
)

const (
	// joining is how long a new enrollment may wait for its registration, so that a join costs no further write.
	joining = 30 * time.Second
	// remembered is more hosts than a plane holds, since all may stop at once.
	remembered = 1 << 15
	workers    = 4
)

// Controller writes the AbsentHosts, on the leader.
type Controller struct {
	Cluster client.Client
	Serves  func(namespace string) bool
	Replica *replica.Replica

	// last holds what each registration said when it went. Every replica keeps it, as any may lead next.
	last *lru.Cache
}

// Setup adds the controller to a manager.
func (c *Controller) Setup(mgr manager.Manager) error {
	type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]
	c.last = lru.New(remembered)
	registrations := handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, q queue) {
			c.last.Remove(client.ObjectKeyFromObject(e.Object))
			q.Add(reconcile.Request{NamespacedName: client.ObjectKeyFromObject(e.Object)})
		},
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, q queue) {
			if record, ok := e.Object.(*registration.WorkloadAutoRegistration); ok {
				c.last.Add(client.ObjectKeyFromObject(record), lastOf(record, time.Now()))
			}
			q.Add(reconcile.Request{NamespacedName: client.ObjectKeyFromObject(e.Object)})
		},
	}
	return builder.ControllerManagedBy(mgr).Named("absent").WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
		For(&onboarding.AbsentHost{}).
		Watches(&onboarding.Enrollment{}, handler.EnqueueRequestsFromMapFunc(enroll.HostOf)).
		Watches(&registration.WorkloadAutoRegistration{}, registrations).
		WatchesRawSource(c.Replica.Elections(c.all)).
		Complete(c)
}

func (c *Controller) all(ctx context.Context) (requests []reconcile.Request) {
	var enrollments onboarding.EnrollmentList
	var shown onboarding.AbsentHostList
	// The cache fails only while the plane stops.
	_, _ = c.Cluster.List(ctx, &enrollments, client.UnsafeDisableDeepCopy), c.Cluster.List(ctx, &shown, client.UnsafeDisableDeepCopy)
	for i := range enrollments.Items {
		requests = append(requests, enroll.HostOf(ctx, &enrollments.Items[i])...)
	}
	for i := range shown.Items {
		requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&shown.Items[i])})
	}
	return requests
}

func lastOf(record *registration.WorkloadAutoRegistration, now time.Time) onboarding.LastRegistration {
	report, status := &record.Spec.Registration, &record.Status
	if status.LastSeen != nil {
		now = status.LastSeen.Time
	}
	last := onboarding.LastRegistration{
		Seen: metav1.NewTime(now.Truncate(time.Second)), Address: status.Address, Hostname: status.Hostname,
		Locality: report.Host.Locality, AgentVersion: report.Agent.Version, Labels: report.ClaimedLabels(),
	}
	switch status.Condition(registration.ConditionHealthy).Reason {
	case onboardingv1.HealthHostLost:
		last.Cause = onboarding.AbsenceLost
	case onboardingv1.HealthLeaving:
		last.Cause = onboarding.AbsenceStopped
	}
	return last
}

// Reconcile makes, corrects or deletes the AbsentHost of one host.
func (c *Controller) Reconcile(ctx context.Context, request reconcile.Request) (result reconcile.Result, err error) {
	key := request.NamespacedName
	if !c.Serves(key.Namespace) || !c.Replica.Leading() {
		return result, nil
	}
	stored, err := kube.Get[onboarding.AbsentHost](ctx, c.Cluster, key)
	if err != nil {
		return result, err
	}
	wanted, wait, err := c.wanted(ctx, key, stored)
	switch {
	case err != nil, wanted == nil && stored == nil:
	case wanted == nil:
		err = c.Cluster.Delete(ctx, stored)
	case stored == nil:
		err = c.Cluster.Create(ctx, wanted)
	case !equality.Semantic.DeepEqual(stored.Spec, wanted.Spec) || !maps.Equal(stored.Labels, wanted.Labels):
		stored.Spec, stored.Labels = wanted.Spec, wanted.Labels
		err = c.Cluster.Update(ctx, stored)
	}
	// A stale cache brings another event, and a namespace that is being deleted needs nothing.
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) ||
		apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		err = nil
	}
	return reconcile.Result{RequeueAfter: wait}, err
}

// wanted is nil if the host should have no AbsentHost, or not until some time has passed.
func (c *Controller) wanted(ctx context.Context, key types.NamespacedName, stored *onboarding.AbsentHost) (*onboarding.AbsentHost, time.Duration, error) {
	if registered, err := kube.Find(ctx, c.Cluster, key, new(registration.WorkloadAutoRegistration), client.UnsafeDisableDeepCopy); registered || err != nil {
		return nil, 0, err
	}
	enrollment, err := enroll.OfHost(ctx, c.Cluster, key)
	if enrollment == nil {
		return nil, 0, err
	}
	spec := &enrollment.Spec
	host := &onboarding.AbsentHost{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, Labels: map[string]string{}},
		Spec: onboarding.AbsentHostSpec{
			Group: spec.Group, Identity: spec.Identity, Enrollment: enrollment.Shown(),
			Evicted: spec.Evicted, Dismissed: spec.Dismissed, Ephemeral: spec.Ephemeral,
		}}
	cached, _ := c.last.Get(key)
	last, seen := cached.(onboarding.LastRegistration)
	switch wait := joining - time.Since(enrollment.CreationTimestamp.Time); {
	case seen:
		host.Spec.Last = last
	case stored != nil:
		host.Spec.Last = stored.Spec.Last
	case wait > 0 && !spec.Evicted:
		return nil, wait, nil
	}
	group, err := kube.Get[networkingv1.WorkloadGroup](ctx, c.Cluster, types.NamespacedName{Namespace: key.Namespace, Name: spec.Group})
	if group != nil {
		host.Labels = kube.ValidLabels(boot.LabelsOf(group, host.Spec.Last.Labels, spec.ClusterLabels))
	}
	host.Labels[kube.GroupLabel] = naming.LabelValue(spec.Group)
	return host, 0, err
}
