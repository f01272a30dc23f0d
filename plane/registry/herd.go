package registry

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube"
)

const (
	// The trickle shows the leader, which may be another replica, that hosts are still returning.
	herdTrickle = 20
	herdBurst   = 200
	// A herd is over after a lull, or when its first host has waited the limit.
	herdLull  = time.Second
	herdLimit = time.Minute
)

// herd holds back the writes that only note a host's new link, while a dead
// replica's hosts return faster than a trickle. Each costs more than the
// handshake of a host that is still cut off.
type herd struct {
	trickle *rate.Limiter
	release func(types.NamespacedName)

	mu      sync.Mutex
	waiting []types.NamespacedName
	began   time.Time
	end     *time.Timer
}

func newHerd(release func(types.NamespacedName)) *herd {
	return &herd{trickle: rate.NewLimiter(herdTrickle, herdBurst), release: release}
}

// add releases a host now, or when the herd is over.
func (h *herd) add(host types.NamespacedName) {
	if h.trickle.Allow() {
		h.release(host)
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.waiting = append(h.waiting, host); len(h.waiting) == 1 {
		h.began, h.end = time.Now(), time.AfterFunc(herdLull, h.flush)
	} else if time.Since(h.began) < herdLimit-herdLull {
		h.end.Reset(herdLull)
	}
}

func (h *herd) flush() {
	h.mu.Lock()
	waiting := h.waiting
	h.waiting = nil
	h.mu.Unlock()
	for _, host := range waiting {
		h.release(host)
	}
}

// onlyLinkChanged reports whether a host comes from a dead replica, and serves just as its registration says.
func (r *Registry) onlyLinkChanged(ctx context.Context, session *Session, a Arrival) bool {
	var record registration.WorkloadAutoRegistration
	// Without the record, nothing is held back.
	_, _ = kube.Find(ctx, r.Cluster, session.key, &record, client.UnsafeDisableDeepCopy)
	link := record.Status.ActiveAgentConnection
	if link == nil || link.Since == nil || r.Replica.MayHold(link.ConnectedTo, link.Since.Time) || isCopy(session, record.Spec.Identity, &record) {
		return false
	}
	return healthOf(&record).GetHealthy() && a.State.GetHealth().GetHealthy() && !a.State.GetLeaving() && !a.Enrollment.Spec.Cordoned &&
		slices.ContainsFunc(a.State.GetAddresses(), func(address *onboardingv1.Address) bool { return address.GetIp() == record.Status.Address })
}
