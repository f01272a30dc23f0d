package kube

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// recheckInterval is how soon a lost right or a lost API server shows, which a cache would hide.
const recheckInterval = 5 * time.Second

// NewWatchingClient returns a client whose lists come from watches, which last until ctx ends. It is for
// a program that lists again and again, and does not know beforehand what it may list. The items must not be changed.
func NewWatchingClient(ctx context.Context, config *rest.Config, live client.Client) client.Client {
	return &watchingClient{Client: live, config: config, ended: ctx.Done(), caches: map[string]cache.Cache{}, checks: map[string]check{}}
}

type watchingClient struct {
	client.Client
	config *rest.Config
	ended  <-chan struct{}

	mu sync.Mutex
	// caches has one for each namespace, and checks the last live answer for each kind and namespace.
	caches map[string]cache.Cache
	checks map[string]check
}

type check struct {
	at  time.Time
	err error
}

func (w *watchingClient) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	asked := new(client.ListOptions).ApplyOptions(options)
	if asked.FieldSelector != nil {
		return w.Client.List(ctx, list, options...)
	}
	watched, err := w.cacheFor(ctx, list, asked.Namespace)
	if err != nil {
		return err
	}
	return watched.List(ctx, list, append(options, client.UnsafeDisableDeepCopy)...)
}

func (w *watchingClient) cacheFor(ctx context.Context, list client.ObjectList, namespace string) (cache.Cache, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	key := fmt.Sprintf("%T %s", list, namespace)
	if time.Since(w.checks[key].at) > recheckInterval {
		sample, _ := list.DeepCopyObject().(client.ObjectList)
		err := w.Client.List(ctx, sample, client.InNamespace(namespace), client.Limit(1))
		if ctx.Err() != nil {
			return nil, err
		}
		w.checks[key] = check{time.Now(), err}
	}
	if err := w.checks[key].err; err != nil || w.caches[namespace] != nil {
		return w.caches[namespace], err
	}
	watched, err := cache.New(w.config, cache.Options{
		Scheme: w.Scheme(), Mapper: w.RESTMapper(), DefaultNamespaces: map[string]cache.Config{namespace: {}}, DefaultTransform: PrepareToShare,
	})
	if err != nil {
		return nil, err
	}
	running := wait.ContextForChannel(w.ended)
	go func() { _ = watched.Start(running) }()
	watched.WaitForCacheSync(running)
	w.caches[namespace] = watched
	return watched, nil
}
