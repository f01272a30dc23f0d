package hosts

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/enroll"
	"mesh.internal/onboarding/plane/kind"
)

const housekeepers = 16

// Retention says how long to keep what is no longer in use. Zero means for ever.
type Retention struct {
	// AttestedHosts is for the enrollments of absent hosts that can enroll again by a proof.
	AttestedHosts time.Duration
	// TokenHosts is for those of absent hosts that would need a new token, and EphemeralHosts for ECS tasks and those whose token said that they will not return.
	TokenHosts, EphemeralHosts time.Duration
	// Tokens counts from a token's expiry.
	Tokens time.Duration
}

// forgets reports whether an absent host's enrollment is due to go. What an
// operator has decided about a host is kept.
func (r Retention) forgets(spec *onboarding.EnrollmentSpec, now time.Time) bool {
	keepFor := r.AttestedHosts
	if spec.Ephemeral {
		keepFor = r.EphemeralHosts
	} else if !kind.TraitsOf(spec.Identity).Attested {
		keepFor = r.TokenHosts
	}
	// An absent task has ended, and its cordon with it. An evicted one may still run.
	cordoned := (spec.Cordoned || spec.CordonQueued) && !kind.TraitsOf(spec.Identity).Ephemeral
	return keepFor > 0 && !spec.Evicted && !cordoned && now.Sub(spec.AbsentSince.Time) >= keepFor
}

// keepHouse notes which enrollments have no registration, and deletes what is past its retention.
func (s *sweeper) keepHouse(ctx context.Context, fleet Fleet, absent map[types.NamespacedName]*onboarding.Enrollment) error {
	var writes errgroup.Group
	writes.SetLimit(housekeepers)
	write := func(change func() error) {
		// A conflict means that the host has changed, perhaps by returning. What there is no time for waits for the next sweep.
		writes.Go(func() error {
			if err := change(); !apierrors.IsConflict(err) && ctx.Err() == nil {
				return client.IgnoreNotFound(err)
			}
			return nil
		})
	}
	mark := func(cached *onboarding.Enrollment, since *metav1.Time) {
		enrollment := cached.DeepCopy()
		enrollment.Spec.AbsentSince = since
		write(func() error { return s.Cluster.Update(ctx, enrollment) })
	}
	for _, m := range fleet.Members {
		if m.Enrollment != nil && m.Enrollment.Spec.AbsentSince != nil {
			mark(m.Enrollment, nil)
		}
	}
	// After an outage or a restore, hosts first get the time to return.
	if fleet.Now.Sub(fleet.Reachable) < s.Timing.LostAfter {
		clear(absent)
	}
	for _, enrollment := range absent {
		switch {
		case enrollment.Spec.AbsentSince == nil && fleet.Now.Sub(enrollment.CreationTimestamp.Time) > s.Timing.LostAfter:
			mark(enrollment, &metav1.Time{Time: fleet.Now})
		case enrollment.Spec.AbsentSince != nil && s.Retention.forgets(&enrollment.Spec, fleet.Now):
			write(func() error { return s.delete(ctx, enrollment.DeepCopy()) })
		}
	}
	return errors.Join(s.keepTokens(ctx, fleet.Now, write), writes.Wait())
}

// keepTokens deletes the tokens that expired long ago, and gives a restored one its count of uses, which a backup does not restore.
func (s *sweeper) keepTokens(ctx context.Context, now time.Time, write func(func() error)) error {
	var tokens onboarding.JoinTokenList
	if err := s.Cluster.List(ctx, &tokens, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	for i := range tokens.Items {
		switch token := &tokens.Items[i]; {
		// Whatever has declared a token would only make it again.
		case s.Retention.Tokens > 0 && token.Spec.SecretName == "" && now.Sub(token.Spec.ExpiresAt.Time) >= s.Retention.Tokens:
			write(func() error { return s.delete(ctx, token.DeepCopy()) })
		case token.Status.Used == 0:
			write(func() error { return s.restoreCount(ctx, token.DeepCopy()) })
		}
	}
	return nil
}

func (s *sweeper) restoreCount(ctx context.Context, token *onboarding.JoinToken) error {
	count, err := enroll.CountOfToken(s.Cluster)(ctx, client.ObjectKeyFromObject(token))
	if count == 0 {
		return err
	}
	token.Status.Used = int32(count) //nolint:gosec // No cluster holds so many.
	return s.Cluster.Status().Update(ctx, token)
}
