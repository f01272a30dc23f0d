package hosts

import (
	"context"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/enroll"
)

// The order in which hosts are seen to when the API server cannot keep up.
const (
	priorityRevisit = handler.LowPriority
	// Any event of the cluster has this one too.
	priorityNew       = 0
	priorityReturning = 1
	// Until a withdrawal is written, callers' requests fail.
	priorityWithdrawal = 2
)

// newReportLimit bounds how often a host can go ahead of others.
func newReportLimit() *rate.Limiter { return rate.NewLimiter(rate.Every(5*time.Second), 10) }

func (h *Hosts) enqueue(key types.NamespacedName, priority int) {
	h.queue.AddWithOpts(priorityqueue.AddOpts{Priority: &priority}, reconcile.Request{NamespacedName: key})
}

func reportPriority(before, after *onboardingv1.HostState, withinLimit bool) int {
	// A restarted agent that has yet to probe may be getting traffic.
	mayServe := func(state *onboardingv1.HostState) bool {
		return !state.GetLeaving() && (state.GetHealth() == nil || state.GetHealth().GetHealthy())
	}
	switch {
	case !withinLimit:
		return priorityNew
	case mayServe(before) && !mayServe(after):
		return priorityWithdrawal
	default:
		return priorityReturning
	}
}

// withdrawals puts first the hosts that an operator or policy takes out.
func (h *Hosts) withdrawals() handler.EventHandler {
	return handler.Funcs{UpdateFunc: func(_ context.Context, e event.UpdateEvent, _ queue) {
		<-h.started
		key, out := takenOut(e.ObjectNew)
		if _, wasOut := takenOut(e.ObjectOld); out && !wasOut {
			h.enqueue(key, priorityWithdrawal)
		}
	}}
}

func takenOut(object client.Object) (host types.NamespacedName, out bool) {
	enrollment, ok := object.(*onboarding.Enrollment)
	if !ok {
		return host, false
	}
	return enroll.HostKey(enrollment), enrollment.Spec.Cordoned || enroll.Barred(enrollment) != nil
}
