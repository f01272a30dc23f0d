package action

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/crd/onboarding"
)

// withdrawalWait is how long a forced forget gives the plane, which may be down, to withdraw the host.
const withdrawalWait = 5 * time.Second

// forget deletes a host's enrollment, so that its identity can take a new key. It takes force for one that is connected or gets traffic.
func (r Run) forget(ctx context.Context, target Target, h host) error {
	spec := h.enrollment.Spec.DeepCopy()
	switch {
	case spec.Evicted:
		return fmt.Errorf("%s is evicted, and forgetting it would let it join again; run `onboarding-plane readmit` first", h.name)
	case (h.healthy() || h.connected()) && !r.Force:
		return fmt.Errorf("%s is connected or gets traffic, and forgetting it would lock it out until it has a new token or proof; "+
			"run `onboarding-agent leave` on it, evict it, or pass --force", h.name)
	case r.DryRun:
		return nil
	}
	// The write leaves the stamp that the audit log needs.
	spec.Cordoned = spec.Cordoned || h.healthy()
	if spec.Cordoned {
		spec.CordonQueued = false
	}
	if err := r.write(ctx, h.enrollment, spec); err != nil {
		return err
	}
	if h.healthy() {
		// If the plane does not answer, the host is withdrawn for its silence.
		_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, withdrawalWait, true, func(ctx context.Context) (bool, error) {
			now, err := r.read(ctx, target)
			return !now.healthy(), err
		})
	}
	if err := r.endUse(ctx, spec); err != nil {
		return err
	}
	return r.Cluster.Delete(ctx, h.enrollment, client.Preconditions{ResourceVersion: &h.enrollment.ResourceVersion})
}

// endUse keeps a host from coming straight back on the use of a token that it has had.
func (r Run) endUse(ctx context.Context, spec *onboarding.EnrollmentSpec) error {
	used := spec.Identity.JoinToken
	if used == nil {
		return nil
	}
	// The hosts of one command often share a token, and take turns to write it.
	return retry.RetryOnConflict(wait.Backoff{Steps: 4 * workers, Duration: 20 * time.Millisecond, Jitter: 5}, func() error {
		token := new(onboarding.JoinToken)
		if err := r.Cluster.Get(ctx, client.ObjectKey{Namespace: spec.Namespace, Name: used.Token}, token); err != nil ||
			!slices.Contains(token.Status.RecentKeys, used.Key) {
			return client.IgnoreNotFound(err)
		}
		token.Status.RecentKeys = slices.DeleteFunc(token.Status.RecentKeys, func(key string) bool { return key == used.Key })
		return r.Cluster.Status().Update(ctx, token)
	})
}
