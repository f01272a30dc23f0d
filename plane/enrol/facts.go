package enrol

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/admit"
	"mesh.internal/onboarding/plane/attest"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube"
)

// Earlier releases missed some changes to a VM, such as a new service account, and so admit hosts that they should not.
// An upgrade must cut no traffic, so what would remove such a host waits in spec.corrected for as long as the host is registered.

// firstRecheck spreads out the look-ups of a fleet that reconnects together.
const firstRecheck = time.Minute

// latest returns the newest facts in an enrollment.
func latest(spec *onboarding.EnrollmentSpec) admit.Host {
	if spec.Corrected != nil {
		return admit.Host{Identity: spec.Corrected.Identity, Cloud: spec.Corrected.Cloud}
	}
	return admit.Host{Identity: spec.Identity, Cloud: spec.Cloud}
}

// decide judges a host by its newest facts. One with corrections that wait may still stay by its old ones.
func decide(policy func(admit.Host) admit.Decision, spec *onboarding.EnrollmentSpec, registered bool) admit.Decision {
	decision := policy(latest(spec))
	if !decision.Admitted && spec.Corrected != nil && registered {
		return policy(admit.Host{Identity: spec.Identity, Cloud: spec.Cloud})
	}
	return decision
}

// spares reports whether new facts must wait, as they alone would remove a registered host. The policy is nil while the group is away.
func spares(policy func(admit.Host) admit.Decision, spec *onboarding.EnrollmentSpec, now admit.Host) bool {
	was := admit.Host{Identity: spec.Identity, Cloud: spec.Cloud}
	if policy == nil {
		return !equality.Semantic.DeepEqual(was, now)
	}
	removes := func(host admit.Host) bool {
		decision := policy(host)
		return !decision.Admitted && !decision.Undecided
	}
	return removes(now) && !removes(was)
}

// adopt makes facts count. They are complete if no look-up could add to them.
func adopt(spec *onboarding.EnrollmentSpec, host attest.Attested, complete bool) {
	spec.Identity, spec.Cloud, spec.Corrected = host.Identity, host.Cloud, nil
	spec.FollowsCloud = spec.FollowsCloud || complete && host.Cloud != nil
}

// learn stores what a proof or a look-up says of an enrolled host, and reports whether that is new.
func (e *Enroller) learn(ctx context.Context, enrollment *onboarding.Enrollment, host attest.Attested, lookedUp bool) (bool, error) {
	spec, before := &enrollment.Spec, enrollment.Spec.DeepCopy()
	waits, err := e.mustWait(ctx, enrollment, admit.Host{Identity: host.Identity, Cloud: host.Cloud})
	if err != nil {
		return false, err
	}
	complete := lookedUp || !e.Attestor.LooksUp(host.Identity)
	if waits {
		spec.Corrected = &onboarding.CorrectedFacts{Identity: host.Identity, Cloud: host.Cloud}
	} else {
		adopt(spec, host, complete)
	}
	if complete {
		spec.LookUpFailure = nil
	}
	if equality.Semantic.DeepEqual(spec, before) {
		return false, nil
	}
	return true, e.store(ctx, enrollment)
}

func (e *Enroller) mustWait(ctx context.Context, enrollment *onboarding.Enrollment, now admit.Host) (bool, error) {
	spec := &enrollment.Spec
	if spec.FollowsCloud || spec.Cloud == nil || spec.Dismissed {
		return false, nil
	}
	registered, err := kube.Find(ctx, e.Cluster, HostKey(enrollment), new(registration.WorkloadAutoRegistration), client.UnsafeDisableDeepCopy)
	if err != nil || !registered {
		return false, err
	}
	group, err := kube.Get[networkingv1.WorkloadGroup](ctx, e.Cluster, client.ObjectKey{Namespace: spec.Namespace, Name: spec.Group})
	if err != nil || group == nil {
		return spares(nil, spec, now), err
	}
	rules, err := e.Admitter.Rules(ctx, group)
	return err == nil && spares(rules.Decide, spec, now), err
}

// Recheck keeps a connected host's cloud facts fresh, at about an interval, until ctx ends. The hint is from its link's proof.
func (e *Enroller) Recheck(ctx context.Context, name, hint string, interval time.Duration) {
	for soon := true; ; {
		pause := interval/2 + rand.N(interval) //nolint:gosec // Jitter.
		if soon {
			pause = rand.N(min(interval, firstRecheck)) //nolint:gosec // Jitter.
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		// An answer that could not be stored, as when another write came first, must not wait for a whole interval.
		soon = apierrors.IsConflict(e.recheck(ctx, name, hint))
	}
}

// recheck looks a host up once. A failure of the cloud's API is no error: it changes no facts, and goes on record.
func (e *Enroller) recheck(ctx context.Context, name, hint string) error {
	enrollment := new(onboarding.Enrollment)
	if err := e.Cluster.Get(ctx, client.ObjectKey{Namespace: e.Namespace, Name: name}, enrollment); err != nil {
		return err
	}
	spec := &enrollment.Spec
	known := latest(spec)
	host, err := attest.Recall(&onboarding.EnrollmentSpec{Identity: known.Identity, Cloud: known.Cloud})
	if err != nil || !e.Attestor.LooksUp(host.Identity) {
		return err
	}
	host.Hint = hint
	looked, err := e.Attestor.LookUp(ctx, host)
	if err == nil {
		_, err = e.learn(ctx, enrollment, looked, true)
		return err
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	e.Metrics.FailedRechecks.WithLabelValues(string(host.Kind.Traits().Name)).Inc()
	// A full queue says nothing about this host, and a whole fleet can meet one.
	if spec.LookUpFailure != nil || onboardingv1.RefusalOf(err).GetRetryAfter() != nil {
		return nil
	}
	e.Log.Warn("cannot look a host up again", "host", spec.Host, "error", err)
	spec.LookUpFailure = &onboarding.LookUpFailure{Since: metav1.Now(), Message: fmt.Sprintf("%.700s", err.Error())}
	return e.store(ctx, enrollment)
}
