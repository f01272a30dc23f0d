package enrol

import (
	"bytes"
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/attest"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/kube/naming"
)

// firstRecheck spreads out the look-ups of a fleet that reconnects together.
const firstRecheck = time.Minute

// byProof serves a host that a cloud or an issuer vouches for. The first key
// that an identity presents is bound to it.
func (e *Enroller) byProof(ctx context.Context, join Join) (*onboarding.Enrollment, error) {
	host, err := e.Attestor.Verify(ctx, join.PlaneName, join.Digest, join.Evidence)
	if err != nil {
		return nil, err
	}
	enrollment, found, err := e.read(ctx, enrollmentName(string(host.Kind.Traits().Name)+"-"+naming.Hash([]byte(host.InstanceKey()), 32), join))
	if err != nil {
		return nil, err
	}
	spec := &enrollment.Spec
	sameKey := bytes.Equal(spec.PublicKey, join.Key)
	if found && (spec.Evicted || sameKey && inGroup(enrollment, join.Group)) {
		changed := record(spec, e.Attestor.Renew(attest.Attested{Identity: spec.Identity, Cloud: spec.Cloud}, host))
		resumed, err := e.resume(ctx, enrollment, join, changed)
		// The facts on record may be what keeps the host out.
		if reason := onboardingv1.RefusalOf(err).GetReason(); (reason == onboardingv1.Refusal_REASON_NOT_ADMITTED || reason == onboardingv1.Refusal_REASON_ADMISSION_ENDED) &&
			e.refresh(ctx, enrollment, host) {
			return e.resume(ctx, enrollment, join, false)
		}
		return resumed, err
	}

	group, err := e.group(ctx, join.Group)
	if err != nil {
		return nil, err
	}
	looked, err := e.Attestor.LookUp(ctx, host)
	if err != nil {
		return nil, e.report(group, host.InstanceKey(), err)
	}
	name := looked.HostName(join.Group.Name)
	if found && !sameKey && !mayRebind(e.Attestor.Rebind(), spec, looked.Cloud, time.Now()) {
		return nil, e.report(group, name, keyMismatch("if the host lost its state, run `onboarding-plane forget "+spec.Namespace+"/"+spec.Host+"`"))
	}
	spec.Identity, spec.Cloud, spec.Ephemeral = looked.Identity, looked.Cloud, host.Kind.Traits().Ephemeral
	rule, err := e.admit(ctx, group, spec)
	if err = cmp.Or(err, e.checkMachine(ctx, enrollment, join)); err != nil {
		return nil, e.report(group, name, err)
	}
	if err := e.place(ctx, enrollment, join, name); err != nil {
		return nil, err
	}
	if found && !sameKey {
		e.Events.Eventf(group, enrollment, corev1.EventTypeNormal, "KeyReplaced", "Enrol", "%s has a new key, and its old one is revoked", name)
	}
	e.audit(enrollment, join, rule)
	return enrollment, nil
}

func keyMismatch(fix string) *onboardingv1.Refusal {
	return onboardingv1.Refuse(onboardingv1.Refusal_REASON_KEY_MISMATCH, fix+"; if not, another machine or process is using its identity",
		"this identity is already bound to another key, and nothing shows that the host was re-imaged")
}

// mayRebind reports whether an identity may move to a new key.
func mayRebind(rule attest.Rebind, bound *onboarding.EnrollmentSpec, fresh *onboarding.CloudFacts, now time.Time) bool {
	if rule.AfterAbsence > 0 && bound.AbsentSince != nil && now.Sub(bound.AbsentSince.Time) >= rule.AfterAbsence {
		return true
	}
	return rule.Policy != attest.RebindNever && bound.Cloud != nil && fresh != nil &&
		bound.Cloud.BootDisk != "" && fresh.BootDisk != "" && bound.Cloud.BootDisk != fresh.BootDisk
}

// Recheck keeps a connected host's cloud facts fresh, at about an interval, until ctx ends.
func (e *Enroller) Recheck(ctx context.Context, name string, interval time.Duration) {
	for pause := rand.N(min(interval, firstRecheck)); ; pause = interval/2 + rand.N(interval) { //nolint:gosec // Jitter.
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		enrollment := new(onboarding.Enrollment)
		if e.Cluster.Get(ctx, client.ObjectKey{Namespace: e.Namespace, Name: name}, enrollment) != nil {
			continue
		}
		if host, err := attest.Recall(&enrollment.Spec); err == nil {
			e.refresh(ctx, enrollment, host)
		}
	}
}

// refresh stores what the cloud's API now says of a host, and reports whether
// that is new. A failure changes nothing.
func (e *Enroller) refresh(ctx context.Context, enrollment *onboarding.Enrollment, host attest.Attested) bool {
	looked, err := e.Attestor.LookUp(ctx, host)
	if err != nil {
		e.Log.Debug("cannot look a host up again", "host", enrollment.Spec.Host, "error", err)
		return false
	}
	return looked.Cloud != nil && looked.Cloud.LookedUp && record(&enrollment.Spec, looked) && e.store(ctx, enrollment) == nil
}

// record puts what is known of a host in its enrollment, and reports whether that is new.
func record(spec *onboarding.EnrollmentSpec, host attest.Attested) bool {
	same := equality.Semantic.DeepEqual(host.Cloud, spec.Cloud) && equality.Semantic.DeepEqual(host.Identity, spec.Identity)
	spec.Identity, spec.Cloud = host.Identity, host.Cloud
	return !same
}
