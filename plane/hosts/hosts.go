// Package hosts is the only writer of each host's WorkloadAutoRegistration and WorkloadEntry.
//
// A host has one owner at a time: the replica that holds its link, or else the
// leader. The registration is the lock, which a link claims by compare-and-swap.
// Decide and Liveness make every decision and do no I/O. Pass carries them out.
package hosts

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/enroll"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/metrics"
	"mesh.internal/onboarding/plane/replica"
	"mesh.internal/onboarding/plane/rollout"
	"mesh.internal/onboarding/plane/routes"
)

const (
	passTimeout    = 15 * time.Second
	contendedPause = 200 * time.Millisecond
)

// Options are the parts and settings of Hosts.
type Options struct {
	Cluster kube.Cluster
	// Namespace is the plane's own, and Serves says whether it is to serve another.
	Namespace     string
	Serves        func(namespace string) bool
	Replica       *replica.Replica
	Authorize     func(context.Context, *onboarding.Enrollment, *networkingv1.WorkloadGroup) (enroll.Authorization, error)
	Source        *boot.Source
	Minter        *boot.Minter
	Packages      rollout.Packages
	AgentReleases AgentReleases
	Timing        Timing
	Retention     Retention
	// LookUpSilent has a silent host's cloud asked about it, in the background.
	LookUpSilent func(ctx context.Context, enrollment string)
	// AskRanges are the addresses at which the sidecar of a silent host may be asked.
	AskRanges []netip.Prefix
	Events    events.EventRecorder
	Metrics   *metrics.Metrics
	Log       *slog.Logger
}

// Hosts reconciles hosts.
type Hosts struct {
	Options

	started chan struct{}
	queue   priorityqueue.PriorityQueue[reconcile.Request]
	routes  routes.Table
	// announced holds, by a group's uid, the warnings of its last events.
	announced *lru.Cache
	// opened is when the replica began to take links.
	opened atomic.Pointer[time.Time]
	// verdicts are those of the last sweep, while this replica leads.
	verdicts atomic.Pointer[map[types.NamespacedName]Verdict]

	mu       sync.Mutex
	sessions map[types.NamespacedName]*Session
}

// New returns hosts that are reconciled once Setup has added them to a running manager.
func New(options Options) *Hosts {
	return &Hosts{Options: options, started: make(chan struct{}), announced: lru.New(4096), sessions: map[types.NamespacedName]*Session{}}
}

// Started is closed once sessions can be attached.
func (h *Hosts) Started() <-chan struct{} { return h.started }

// Open says that hosts can reach this replica from now on, so that their silence counts.
func (h *Hosts) Open() { h.opened.Store(new(time.Now())) }

// Reconcile brings one host's records up to date.
func (h *Hosts) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	if !h.Serves(request.Namespace) {
		return reconcile.Result{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	store := &apiStore{Hosts: h, session: h.session(request.NamespacedName)}
	v, err := store.view(ctx, request.NamespacedName)
	if v == nil {
		return reconcile.Result{}, err
	}
	decision, err := Pass(ctx, v, store)
	if errors.Is(err, ErrContended) {
		return reconcile.Result{RequeueAfter: contendedPause}, nil
	} else if err != nil {
		return reconcile.Result{}, err
	}
	switch session := store.session; {
	case session == nil:
	case v.Link.Ending != nil:
		h.drop(session)
	case decision.Refusal != nil:
		session.refuse(decision.Refusal)
	case decision.Standing != nil:
		session.sendStanding(decision.Standing)
	}
	store.awaitCache(ctx)
	// Otherwise the host would keep this pass's priority for whatever queues it next.
	return reconcile.Result{RequeueAfter: sooner(decision.Wake, store.renew), Priority: new(priorityRevisit)}, nil
}
