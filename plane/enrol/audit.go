package enrol

import (
	"context"
	"log/slog"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"mesh.internal/onboarding/plane/crd/onboarding"
)

// AuditOrders has the leader log each eviction and cordon, however it was written.
func AuditOrders(ctx context.Context, informers cache.Informers, leading func() bool, log *slog.Logger) error {
	informer, err := informers.GetInformer(ctx, &onboarding.Enrollment{})
	if err != nil {
		return err
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{UpdateFunc: func(oldObject, newObject any) {
		was, wasOK := oldObject.(*onboarding.Enrollment)
		is, isOK := newObject.(*onboarding.Enrollment)
		if !wasOK || !isOK || !leading() {
			return
		}
		note := func(before, after bool, set, lifted string) {
			if order := map[bool]string{true: set, false: lifted}[after]; before != after {
				log.Info("an operator gave an order", "audit", order, "group", is.Spec.Namespace+"/"+is.Spec.Group, "host", is.Spec.Host)
			}
		}
		note(was.Spec.Evicted, is.Spec.Evicted, "evict", "readmit")
		note(was.Spec.Cordoned, is.Spec.Cordoned, "cordon", "uncordon")
	}})
	return err
}
