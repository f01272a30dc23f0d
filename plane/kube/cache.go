package kube

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/backoff"
)

// cacheWait bounds AwaitCache: an object deleted meanwhile never shows up.
const cacheWait = 2 * time.Second

// Cluster is the API server, and the plane's cache of it.
type Cluster struct {
	// Client reads from the cache and writes to the API server.
	client.Client
	// Live reads from the API server.
	Live client.Reader
}

// Find is Get, with a missing object as false rather than an error.
func Find(ctx context.Context, reader client.Reader, key client.ObjectKey, into client.Object, options ...client.GetOption) (bool, error) {
	err := reader.Get(ctx, key, into, options...)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

// FindFresh is Find in the cache, and on a miss in the API server, for an
// object that may have been made a moment ago.
func (c Cluster) FindFresh(ctx context.Context, key client.ObjectKey, into client.Object) (bool, error) {
	if found, err := Find(ctx, c.Client, key, into); found || err != nil {
		return found, err
	}
	return Find(ctx, c.Live, key, into)
}

// AwaitCache waits, for a bounded time, until the cache has caught up with a
// write. The next reader is then spared a conflict with that write.
func (c Cluster) AwaitCache(ctx context.Context, written client.Object) {
	ctx, cancel := context.WithTimeout(ctx, cacheWait)
	defer cancel()
	cached, ok := written.DeepCopyObject().(client.Object)
	for retries := 0; ok; retries++ {
		if c.Get(ctx, client.ObjectKeyFromObject(written), cached, client.UnsafeDisableDeepCopy) == nil {
			order, err := resourceversion.CompareResourceVersion(cached.GetResourceVersion(), written.GetResourceVersion())
			if err != nil || order >= 0 {
				return
			}
		}
		if !backoff.Sleep(ctx, backoff.Delay(retries, time.Millisecond, 50*time.Millisecond)) {
			return
		}
	}
}

// Get returns an object, or nil if there is none.
func Get[T any, P interface {
	*T
	client.Object
}](ctx context.Context, reader client.Reader, key client.ObjectKey, options ...client.GetOption) (P, error) {
	object := P(new(T))
	if found, err := Find(ctx, reader, key, object, options...); !found {
		return nil, err
	}
	return object, nil
}
