package replica

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// Elections is a controller's source that queues all of its requests at the
// start of each term, since it skipped them while another replica led.
func (r *Replica) Elections(all func(context.Context) []reconcile.Request) source.Source {
	return source.Func(func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		r.OnElected(func() {
			for _, request := range all(ctx) {
				queue.Add(request)
			}
		})
		return nil
	})
}

// Every gives Elections a request for each object of one kind. empty is a list of that kind.
func Every(cache client.Reader, empty client.ObjectList) func(context.Context) []reconcile.Request {
	return func(ctx context.Context) (requests []reconcile.Request) {
		list, _ := empty.DeepCopyObject().(client.ObjectList)
		// The cache fails only while the plane stops.
		_ = cache.List(ctx, list, client.UnsafeDisableDeepCopy)
		_ = meta.EachListItem(list, func(item runtime.Object) error {
			object, _ := item.(client.Object)
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(object)})
			return nil
		})
		return requests
	}
}
