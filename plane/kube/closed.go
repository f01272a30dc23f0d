package kube

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"time"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// NewInformer is what controller-runtime's cache makes its informers with.
type NewInformer = func(toolscache.ListerWatcher, runtime.Object, time.Duration, toolscache.Indexers) toolscache.SharedIndexInformer

// InformerWithoutClosed returns informers that start empty in a served namespace that is closed to
// the plane. Deleting a namespace takes the plane's RoleBinding with it, and must not keep the plane
// from serving the others. The informers keep trying, so the namespace is served again once both are back.
func InformerWithoutClosed(live client.Reader, served []string, log *slog.Logger) NewInformer {
	closed := func(ctx context.Context, refusal error) bool {
		// The error alone tells which namespace an informer is for.
		i := slices.IndexFunc(served, func(name string) bool { return strings.Contains(refusal.Error(), `in the namespace "`+name+`"`) })
		// One right that is missing is a fault of the installation, which an empty cache would hide.
		if i < 0 || !apierrors.IsForbidden(live.List(ctx, new(networkingv1.WorkloadGroupList), client.InNamespace(served[i]), client.Limit(1))) {
			return false
		}
		log.Warn("a served namespace is deleted or closed to the plane; create it and upgrade the chart, or take it out of the chart's namespaces",
			"namespace", served[i])
		return true
	}
	return func(source toolscache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		var informer toolscache.SharedIndexInformer
		inner := toolscache.ToListerWatcherWithContext(source)
		informer = toolscache.NewSharedIndexInformer(&toolscache.ListWatch{
			WatchFuncWithContext: inner.WatchWithContext,
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				list, err := inner.ListWithContext(ctx, options)
				// Later, a right that is taken away must not look as if every object had been deleted.
				if apierrors.IsForbidden(err) && !informer.HasSynced() && closed(ctx, err) {
					list, err = new(metav1.List), nil
				}
				return list, err
			},
		}, kind, resync, indexers)
		return informer
	}
}
