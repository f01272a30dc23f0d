package replica

import (
	"context"

	"k8s.io/client-go/util/workqueue"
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
