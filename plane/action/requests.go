package action

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"mesh.internal/onboarding/plane/authority"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/enroll"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/replica"
)

const requestWorkers = 8

// Requests has the leader answer HostRequests, and delete them when they expire.
type Requests struct {
	// Cache finds enrollments, and Live has no cache.
	Cache         client.Reader
	Live          client.Client
	Replica       *replica.Replica
	Advertisement func() authority.Advertisement
}

// Setup adds the controller to a manager.
func (r Requests) Setup(mgr manager.Manager) error {
	return builder.ControllerManagedBy(mgr).Named("requests").WithOptions(controller.Options{MaxConcurrentReconciles: requestWorkers}).
		For(&onboarding.HostRequest{}).WatchesRawSource(r.Replica.Elections(replica.Every(r.Cache, new(onboarding.HostRequestList)))).Complete(r)
}

// Reconcile sees to one request. An action that is repeated, because its answer was not stored, changes nothing more.
func (r Requests) Reconcile(ctx context.Context, key reconcile.Request) (reconcile.Result, error) {
	if !r.Replica.Leading() {
		return reconcile.Result{}, nil
	}
	// A cache could show a request that has been answered or called off.
	request, err := kube.Get[onboarding.HostRequest](ctx, r.Live, key.NamespacedName)
	switch {
	case request == nil || request.DeletionTimestamp != nil:
		return reconcile.Result{}, err
	case request.Expired(time.Now()):
		return reconcile.Result{}, client.IgnoreNotFound(r.Live.Delete(ctx, request))
	case request.Status.Plane == nil:
		err = r.answer(ctx, request)
	}
	return reconcile.Result{RequeueAfter: time.Until(request.CreationTimestamp.Add(onboarding.RequestLifetime)) + time.Second}, client.IgnoreNotFound(err)
}

func (r Requests) answer(ctx context.Context, request *onboarding.HostRequest) error {
	before := client.MergeFrom(request.DeepCopy())
	if action := request.Spec.Action; action != nil {
		var targets []Target
		for _, name := range request.Spec.Hosts {
			// A request reaches only the hosts of its own namespace.
			target := Target{Host: types.NamespacedName{Namespace: request.Namespace, Name: name}}
			if enrollment, err := enroll.OfHost(ctx, r.Cache, target.Host); err != nil {
				return err
			} else if enrollment != nil {
				target.Enrollment = client.ObjectKeyFromObject(enrollment)
			}
			targets = append(targets, target)
		}
		request.Status.Results = Run{Action: *action, Cluster: r.Live, By: request.Spec.Requester, Request: request}.On(ctx, targets)
	}
	plane := r.Advertisement()
	request.Status.Plane = &onboarding.PlaneAddress{
		Endpoint: plane.Endpoint, TrustBundle: string(plane.TrustBundle), PresentsRoot: plane.PresentsRoot,
		PropagationDelay: metav1.Duration{Duration: plane.PropagationDelay},
	}
	return r.Live.Status().Patch(ctx, request, before)
}
