package enroll

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/backoff"
	"mesh.internal/onboarding/plane/attest"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

// shortPause spreads out the look-ups of a fleet that reconnects together, and is well within a grace period.
const shortPause = time.Minute

// nextLookUp says when a host must be looked up again.
type nextLookUp int

const (
	atInterval nextLookUp = iota
	// soon is for an answer that could not be stored, or that may remove the host and may only lag.
	soon
	// withBackoff is for a full queue, which says nothing about this host, and which a whole fleet can meet.
	withBackoff
)

// Recheck keeps a connected host's cloud facts fresh, at about an interval, until ctx ends. The hint is from its link's proof.
func (e *Enroller) Recheck(ctx context.Context, name, hint string, interval, lostAfter time.Duration) {
	short := min(interval, shortPause)
	next, retries := soon, 0
	var withNewDisk *onboarding.Enrollment
	// The first look-up outlasts the link. Otherwise a host could keep old facts by never holding one for long.
	if _, due := e.dueRechecks.LoadOrStore(name, true); !due {
		time.Sleep(rand.N(short)) //nolint:gosec // Jitter.
		detached, cancel := context.WithTimeout(context.WithoutCancel(ctx), shortPause)
		next, withNewDisk = e.recheck(detached, name, hint)
		cancel()
		e.dueRechecks.Delete(name)
	}
	for {
		if withNewDisk != nil {
			e.storeIfStillLinked(ctx, withNewDisk, lostAfter)
		}
		pause := interval
		switch next {
		case soon:
			pause = short
		case withBackoff:
			pause = backoff.Delay(retries, short, interval)
			retries++
		case atInterval:
			retries = 0
		}
		if !backoff.Sleep(ctx, pause/2+rand.N(pause)) { //nolint:gosec // Jitter.
			return
		}
		next, withNewDisk = e.recheck(ctx, name, hint)
	}
}

// LookUpSilent looks up a host that has no link, in the background and at most once a minute.
func (e *Enroller) LookUpSilent(ctx context.Context, name string) {
	if _, due := e.dueRechecks.LoadOrStore(name, true); due {
		return
	}
	go func() {
		ctx, cancel := context.WithTimeout(ctx, shortPause)
		defer cancel()
		e.recheck(ctx, name, "")
		<-ctx.Done()
		e.dueRechecks.Delete(name)
	}()
}

// recheck looks a host up once. A failure of the cloud's API changes no facts, and goes on record.
// If the boot disk has been replaced, it returns the enrollment with the new one, which it has not stored.
func (e *Enroller) recheck(ctx context.Context, name, hint string) (_ nextLookUp, withNewDisk *onboarding.Enrollment) {
	enrollment := new(onboarding.Enrollment)
	if e.Cluster.Get(ctx, client.ObjectKey{Namespace: e.Namespace, Name: name}, enrollment) != nil {
		return atInterval, nil
	}
	known := latest(&enrollment.Spec)
	host, err := attest.Recall(&onboarding.EnrollmentSpec{Identity: known.Identity, Cloud: known.Cloud})
	if err != nil || !e.Attestor.LooksUp(host.Identity) {
		return atInterval, nil
	}
	host.Hint = hint
	looked, failure := e.Attestor.LookUp(ctx, host)
	var changed bool
	var newDisk string
	switch {
	case failure == nil:
		newDisk = replacedBootDisk(enrollment.Spec.Cloud, looked.Cloud)
		changed, err = e.learn(ctx, enrollment, looked, true)
	case ctx.Err() != nil:
		return atInterval, nil
	default:
		e.Metrics.FailedRechecks.WithLabelValues(string(host.Kind.Traits().Name)).Inc()
		if onboardingv1.RefusalOf(failure).GetRetryAfter() != nil {
			return withBackoff, nil
		}
		changed, err = e.noteFailure(ctx, enrollment, failure)
	}
	if newDisk != "" && err == nil {
		enrollment.Spec.Cloud.BootDisk = newDisk
		return soon, enrollment
	}
	if changed || newDisk != "" || apierrors.IsConflict(err) || enrollment.Spec.UnadmittedSince != nil {
		return soon, nil
	}
	return atInterval, nil
}

// noteFailure stores the first of a run of failures, or the end of a task, and reports whether it has.
func (e *Enroller) noteFailure(ctx context.Context, enrollment *onboarding.Enrollment, failure error) (bool, error) {
	spec, ended := &enrollment.Spec, attest.HasEnded(failure)
	if last := spec.LookUpFailure; last != nil && (last.Ended || !ended) {
		return false, nil
	}
	e.Log.Warn("cannot look a host up again", "host", spec.Host, "error", failure)
	spec.LookUpFailure = &onboarding.LookUpFailure{Since: metav1.Now(), Message: fmt.Sprintf("%.700s", failure.Error()), Ended: ended}
	return true, e.store(ctx, enrollment)
}
