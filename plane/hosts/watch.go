package hosts

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	networkingv1beta1 "istio.io/client-go/pkg/apis/networking/v1beta1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/externalworkload"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/policy"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/enroll"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/kube/naming"
)

// workers bounds the calls to the API server.
const workers = 48

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// Setup has a manager call Reconcile whenever an input of a host's records changes.
func (h *Hosts) Setup(ctx context.Context, mgr manager.Manager) error {
	indexer, record := mgr.GetFieldIndexer(), &registration.WorkloadAutoRegistration{}
	if err := errors.Join(indexer.IndexField(ctx, &networkingv1.WorkloadEntry{}, addressIndex, indexAddress),
		indexer.IndexField(ctx, record, addressIndex, indexAddress),
		indexer.IndexField(ctx, record, withheldIndex, indexWithheld), indexer.IndexField(ctx, record, revisionIndex, indexRevision)); err != nil {
		return err
	}
	if err := h.addSweeper(ctx, mgr); err != nil {
		return err
	}
	// A namespace's labels choose revisions, and Istio's namespace holds the settings of all.
	ofNamespace := func(namespace string) []client.ListOption {
		if namespace == h.Source.IstioNamespace() {
			return nil
		}
		return []client.ListOption{client.InNamespace(namespace)}
	}
	namespace := h.onChange(func(object client.Object) []client.ListOption { return ofNamespace(object.GetNamespace()) })
	named := h.onChange(func(object client.Object) []client.ListOption { return ofNamespace(object.GetName()) })
	everyone := h.onChange(func(client.Object) []client.ListOption { return nil })
	members := h.onChange(func(object client.Object) []client.ListOption {
		return membersOf(object.GetNamespace(), object.GetName())
	})
	specOnly := builder.WithPredicates(predicate.GenerationChangedPredicate{})
	inIstio := predicate.NewPredicateFuncs(func(object client.Object) bool { return object.GetNamespace() == h.Source.IstioNamespace() })

	// The name is a label of the controller's metrics, which are promised.
	return builder.ControllerManagedBy(mgr).Named("registry").
		WithOptions(controller.Options{
			MaxConcurrentReconciles: workers,
			UsePriorityQueue:        new(true),
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, 3*time.Second),
		}).
		For(&registration.WorkloadAutoRegistration{}).
		Watches(&networkingv1.WorkloadEntry{}, &handler.EnqueueRequestForObject{}).
		Watches(&onboarding.Enrollment{}, handler.EnqueueRequestsFromMapFunc(enroll.HostOf)).
		Watches(&onboarding.Enrollment{}, h.withdrawals()).
		Watches(&onboarding.GroupState{}, h.followGroupState()).
		Watches(&networkingv1.WorkloadGroup{}, members).
		Watches(&policy.OnboardingPolicy{}, namespace, specOnly).
		Watches(&externalworkload.ExternalWorkload{}, everyone, specOnly).
		Watches(&onboarding.SidecarRollout{}, namespace, specOnly).
		Watches(&onboarding.AgentRollout{}, namespace, specOnly).
		Watches(&networkingv1beta1.ProxyConfig{}, namespace, specOnly).
		Watches(&corev1.ServiceAccount{}, namespace).
		Watches(&corev1.ConfigMap{}, namespace, builder.WithPredicates(istioDataChanged())).
		Watches(&corev1.Service{}, everyone, builder.WithPredicates(inIstio)).
		Watches(&corev1.Service{}, h.followRoutes()).
		Watches(&networkingv1.ServiceEntry{}, h.followRoutes()).
		Watches(&corev1.Namespace{}, named).
		Watches(boot.Webhook(), everyone, builder.WithPredicates(predicate.LabelChangedPredicate{})).
		WatchesRawSource(source.Func(func(ctx context.Context, q queue) error {
			var ordered bool
			h.queue, ordered = q.(priorityqueue.PriorityQueue[reconcile.Request])
			if !ordered {
				return errors.New("reconciling hosts needs a priority queue")
			}
			close(h.started)
			h.Replica.OnElected(func() { h.Revisit(ctx) })
			return nil
		})).
		Complete(h)
}

func (h *Hosts) addSweeper(ctx context.Context, mgr manager.Manager) (err error) {
	s := &sweeper{Hosts: h}
	s.asker = &asker{timeout: h.Timing.AskTimeout(), prepare: s.question, asking: map[types.UID]bool{}}
	if s.records, err = kube.NewCacheView(ctx, mgr.GetCache(), new(registration.WorkloadAutoRegistration)); err != nil {
		return err
	}
	if s.enrollments, err = kube.NewCacheView(ctx, mgr.GetCache(), new(onboarding.Enrollment)); err != nil {
		return err
	}
	if s.absentHosts, err = kube.NewCacheView(ctx, mgr.GetCache(), new(onboarding.AbsentHost)); err != nil {
		return err
	}
	return mgr.Add(s)
}

func membersOf(namespace, group string) []client.ListOption {
	return []client.ListOption{client.InNamespace(namespace), client.MatchingLabels{kube.GroupLabel: naming.LabelValue(group)}}
}

// followGroupState revisits only the hosts that hold or held a turn, unless the change concerns them all.
func (h *Hosts) followGroupState() handler.EventHandler {
	change := func(ctx context.Context, oldObject, newObject client.Object) {
		var was, is onboarding.GroupStateSpec
		if state, ok := oldObject.(*onboarding.GroupState); ok {
			was = state.Spec
		}
		if state, ok := newObject.(*onboarding.GroupState); ok {
			is = state.Spec
		}
		<-h.started
		namespace := cmp.Or(is.Namespace, was.Namespace)
		for _, turn := range slices.Concat(was.Turns, is.Turns, was.Agents.Turns, is.Agents.Turns) {
			h.enqueue(types.NamespacedName{Namespace: namespace, Name: turn.Host}, priorityNew)
		}
		if was.Stopped != is.Stopped || was.Proven.Inputs != "" && was.Proven != is.Proven {
			h.Revisit(ctx, membersOf(namespace, cmp.Or(is.Group, was.Group))...)
		}
	}
	return handler.Funcs{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, _ queue) {
			if !e.IsInInitialList {
				change(ctx, nil, e.Object)
			}
		},
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, _ queue) { change(ctx, e.ObjectOld, e.ObjectNew) },
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, _ queue) { change(ctx, e.Object, nil) },
	}
}

// Revisit reconciles every host that the options select, behind any work that a host waits for.
func (h *Hosts) Revisit(ctx context.Context, options ...client.ListOption) {
	<-h.started
	var records registration.WorkloadAutoRegistrationList
	// The cache fails only while the plane stops.
	_ = h.Cluster.List(ctx, &records, append(options, client.UnsafeDisableDeepCopy)...)
	for i := range records.Items {
		h.enqueue(client.ObjectKeyFromObject(&records.Items[i]), priorityRevisit)
	}
}

func (h *Hosts) onChange(affected func(client.Object) []client.ListOption) handler.EventHandler {
	return handler.Funcs{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, _ queue) {
			// Every registration is queued at the start anyway.
			if !e.IsInInitialList {
				h.Revisit(ctx, affected(e.Object)...)
			}
		},
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, _ queue) { h.Revisit(ctx, affected(e.ObjectNew)...) },
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, _ queue) { h.Revisit(ctx, affected(e.Object)...) },
	}
}

// istioDataChanged ignores the ConfigMaps that istiod keeps touching as locks, and those whose data the cache drops.
func istioDataChanged() predicate.Predicate {
	return predicate.And(
		predicate.NewPredicateFuncs(func(object client.Object) bool {
			configMap, _ := object.(*corev1.ConfigMap)
			return configMap == nil || len(configMap.Data) > 0
		}),
		predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
			before, _ := e.ObjectOld.(*corev1.ConfigMap)
			after, _ := e.ObjectNew.(*corev1.ConfigMap)
			return before == nil || after == nil || !maps.Equal(before.Data, after.Data)
		}},
	)
}
