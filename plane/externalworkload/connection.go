package externalworkload

import (
	"context"
	"fmt"
	"sync"
	"time"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"mesh.internal/onboarding/backoff"
	"mesh.internal/onboarding/plane/crd/externalworkload"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/kube/naming"
)

const (
	// requestTimeout bounds each call to another cluster.
	requestTimeout = 10 * time.Second
	// checkInterval is how often a cluster is asked for a sign of life, which a
	// quiet watch does not give, and how soon a failed one is tried again.
	checkInterval = 5 * time.Second
	// leaderPoll is how often a replica that does not lead looks again.
	leaderPoll = 250 * time.Millisecond
	// mirrorWorkers is how many workloads are copied to one cluster at once.
	mirrorWorkers = 4
)

// A connection is the leader's tie to one other cluster.
type connection struct {
	home        *clusters
	name        string
	credentials credentials
	close       context.CancelFunc

	mu sync.Mutex
	// fault is why the cluster cannot be used.
	fault error
	// pending is nil between sessions, each of which starts with every workload.
	pending  queue
	outcomes map[types.NamespacedName]outcome
}

// outcome is the verdict on one version of a workload.
type outcome struct {
	uid        types.UID
	generation int64
	verdict    externalworkload.Verdict
}

func (c *clusters) connect(ctx context.Context, name string, credentials credentials) *connection {
	ctx, cancel := context.WithCancel(ctx)
	conn := &connection{home: c, name: name, credentials: credentials, close: cancel}
	var config *rest.Config
	config, conn.fault = credentials.config()
	if conn.fault == nil {
		go conn.run(ctx, config)
	}
	return conn
}

func (c *connection) run(ctx context.Context, config *rest.Config) {
	for ctx.Err() == nil {
		pause := leaderPoll
		if c.home.Replica.Leading() {
			if err := c.session(ctx, config); err != nil && ctx.Err() == nil {
				c.setFault(ctx, fmt.Errorf("cannot use the cluster: %w", err))
				pause = checkInterval
			}
		}
		backoff.Sleep(ctx, pause)
	}
}

// session mirrors until the cluster stops answering or the replica stops leading.
func (c *connection) session(ctx context.Context, config *rest.Config) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	origin := naming.LabelValue(c.home.ClusterName)
	remote, informers, err := dial(ctx, config, origin)
	if err != nil {
		return err
	}
	pending := newQueue()
	defer pending.ShutDown()
	if err := c.watch(ctx, informers, pending); err != nil {
		return err
	}
	c.setPending(pending)
	defer c.setPending(nil)
	running.Go(func() {
		if err := informers.Start(ctx); err != nil {
			c.home.Log.Error("cannot watch a connected cluster", "cluster", c.name, "error", err)
		}
	})
	m := mirror{Options: c.home.Options, local: c.home.local, remote: remote, name: c.name, origin: origin}
	running.Go(func() {
		if !informers.WaitForCacheSync(ctx) {
			return
		}
		c.setFault(ctx, nil)
		for range mirrorWorkers {
			running.Go(func() { c.work(ctx, m, pending) })
		}
	})

	for c.home.Replica.Leading() {
		if !backoff.Sleep(ctx, checkInterval) {
			return nil
		}
		if err := check(ctx, remote.Live); err != nil {
			return err
		}
	}
	return nil
}

// dial returns a client of another cluster, and its cache, which is not started
// and holds only what this cluster has put there.
func dial(ctx context.Context, config *rest.Config, origin string) (kube.Cluster, cache.Cache, error) {
	bounded := rest.CopyConfig(config)
	bounded.Timeout = requestTimeout
	live, err := kube.NewClient(bounded)
	if err != nil {
		return kube.Cluster{}, nil, err
	}
	if err := check(ctx, live); err != nil {
		return kube.Cluster{}, nil, err
	}
	informers, err := cache.New(config, cache.Options{
		Scheme: live.Scheme(), Mapper: live.RESTMapper(),
		DefaultTransform:     kube.PrepareToShare,
		DefaultLabelSelector: labels.SelectorFromSet(labels.Set{mirrorLabel: origin}),
		ByObject:             map[client.Object]cache.ByObject{&corev1.Namespace{}: {Label: labels.Everything()}},
	})
	if err != nil {
		return kube.Cluster{}, nil, err
	}
	cached, err := client.New(bounded, client.Options{Scheme: live.Scheme(), Mapper: live.RESTMapper(), Cache: &client.CacheOptions{Reader: informers}})
	return kube.Cluster{Client: cached, Live: live}, informers, err
}

// check also finds a missing permission, on which a cache would wait in silence.
func check(ctx context.Context, live client.Reader) error {
	for _, list := range []client.ObjectList{&corev1.NamespaceList{}, &corev1.ServiceList{}, &networkingv1.WorkloadEntryList{}} {
		if err := live.List(ctx, list, client.Limit(1)); err != nil {
			return err
		}
	}
	return nil
}

// watch queues the workload behind each copy, which finds those left by
// workloads that went while the cluster was out of reach.
func (c *connection) watch(ctx context.Context, informers cache.Cache, pending queue) error {
	for _, k := range mirroredKinds() {
		if err := indexBySource(ctx, informers, k); err != nil {
			return err
		}
		_, err := onChange(ctx, informers, k.object(), func(object client.Object) {
			if source, made := externalworkload.SourceOf(object); made {
				pending.Add(reconcile.Request{NamespacedName: source})
			}
		})
		if err != nil {
			return err
		}
	}
	_, err := onChange(ctx, informers, &corev1.Namespace{}, func(namespace client.Object) {
		for _, request := range workloadsWhere(ctx, c.home.local, c.home.Log, func(w *externalworkload.ExternalWorkload) bool {
			return string(w.Spec.ConnectedClusters[c.name]) == namespace.GetName()
		}) {
			pending.Add(request)
		}
	})
	return err
}

func (c *connection) work(ctx context.Context, m mirror, pending queue) {
	for {
		request, shutDown := pending.Get()
		if shutDown || ctx.Err() != nil {
			return
		}
		if c.home.Replica.Leading() && c.sync(ctx, m, request) {
			pending.Forget(request)
		} else {
			pending.AddRateLimited(request)
		}
		pending.Done(request)
	}
}

// sync reports whether the workload's copy needs no further try. A name that is
// taken does: the cache will not see the other object go.
func (c *connection) sync(ctx context.Context, m mirror, request reconcile.Request) bool {
	if !c.home.serves(request.Namespace) {
		return true
	}
	workload, err := findWorkload(ctx, c.home.local, request.NamespacedName)
	if err != nil {
		return false
	}
	err = m.sync(ctx, request.NamespacedName, workload)
	if isStale(err) || ctx.Err() != nil {
		return false
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if workload == nil || workload.Spec.ConnectedClusters[c.name] == "" {
		delete(c.outcomes, request.NamespacedName)
		if err != nil {
			c.home.Log.Warn("cannot clean up in a connected cluster", "cluster", c.name, "workload", request.String(), "error", err)
		}
	} else if latest := (outcome{workload.UID, workload.Generation, verdictOf(err)}); c.outcomes[request.NamespacedName] != latest {
		c.outcomes[request.NamespacedName] = latest
		c.home.changed(request)
	}
	return err == nil
}

func (c *connection) touch(request reconcile.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pending != nil {
		c.pending.Add(request)
	}
}

func (c *connection) setPending(pending queue) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending = pending
}

// setFault forgets the outcomes, and has every workload of the cluster reconciled.
func (c *connection) setFault(ctx context.Context, fault error) {
	c.mu.Lock()
	was := c.fault
	c.fault, c.outcomes = fault, map[types.NamespacedName]outcome{}
	c.mu.Unlock()
	if fault == nil {
		c.home.Log.Info("mirroring into a connected cluster", "cluster", c.name)
	} else if was == nil {
		c.home.Log.Warn("cannot mirror into a connected cluster", "cluster", c.name, "error", fault)
	}
	for _, request := range workloadsWhere(ctx, c.home.local, c.home.Log, func(w *externalworkload.ExternalWorkload) bool {
		return w.Spec.ConnectedClusters[c.name] != ""
	}) {
		c.home.changed(request)
	}
}

func (c *connection) verdict(workload *externalworkload.ExternalWorkload) externalworkload.Verdict {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fault != nil {
		return verdictOf(c.fault)
	}
	if last := c.outcomes[client.ObjectKeyFromObject(workload)]; last.uid == workload.UID && last.generation == workload.Generation {
		return last.verdict
	}
	return externalworkload.Verdict{State: externalworkload.StatePending}
}
