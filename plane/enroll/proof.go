package enroll

import (
	"bytes"
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/attest"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/kube/naming"
)

// byProof serves a host that a cloud or an issuer vouches for. The first key
// that an identity presents is bound to it.
func (e *Enroller) byProof(ctx context.Context, join Join) (*onboarding.Enrollment, error) {
	verify := e.Attestor.Verify
	if join.Enrolled {
		verify = e.Attestor.VerifyEnrolled
	}
	host, err := verify(ctx, join.PlaneName, join.Digest, join.Evidence)
	if err != nil {
		return nil, err
	}
	enrollment, found, err := e.read(ctx, enrollmentName(string(host.Kind.Traits().Name)+"-"+naming.Hash([]byte(host.InstanceKey()), 32), join))
	if err != nil {
		return nil, err
	}
	spec := &enrollment.Spec
	sameKey := bytes.Equal(spec.PublicKey, join.Key)
	switch {
	case found && spec.Evicted:
		return nil, Barred(enrollment)
	case found && sameKey && inGroup(enrollment, join.Group):
		return e.resumeByProof(ctx, enrollment, join, host)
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
	if sameKey {
		keepBootDisk(spec.Cloud, looked.Cloud)
	}
	adopt(spec, looked, true)
	spec.Ephemeral, spec.LookUpFailure = host.Kind.Traits().Ephemeral, nil
	rule, err := e.admit(ctx, group, spec)
	if err = cmp.Or(err, e.checkMachine(ctx, enrollment, join)); err != nil {
		return nil, e.report(group, name, err)
	}
	if err := e.place(ctx, enrollment, join, name); err != nil {
		return nil, err
	}
	if found && !sameKey {
		// KeyReplaced means that a cloud or OIDC host has enrolled again with a new key, and its old one is revoked.
		e.Events.Eventf(group, enrollment, corev1.EventTypeNormal, "KeyReplaced", "Enrol", "%s has a new key, and its old one is revoked", name)
	}
	e.audit(enrollment, join, rule)
	return enrollment, nil
}

// resumeByProof stores what a proof says before it judges the host, so that a refused host's key is not left with its old facts.
func (e *Enroller) resumeByProof(ctx context.Context, enrollment *onboarding.Enrollment, join Join, proved attest.Attested) (*onboarding.Enrollment, error) {
	known := latest(&enrollment.Spec)
	host := e.Attestor.Renew(attest.Attested{Identity: known.Identity, Cloud: known.Cloud}, proved)
	if _, err := e.learn(ctx, enrollment, host, false); err != nil {
		return nil, err
	}
	resumed, err := e.resume(ctx, enrollment, join)
	reason := onboardingv1.RefusalOf(err).GetReason()
	if reason != onboardingv1.Refusal_REASON_NOT_ADMITTED && reason != onboardingv1.Refusal_REASON_ADMISSION_ENDED {
		return resumed, err
	}
	// The facts on record may be what keeps the host out.
	looked, failure := e.Attestor.LookUp(ctx, host)
	if failure != nil {
		return nil, err
	}
	if changed, failure := e.learn(ctx, enrollment, looked, true); failure != nil || !changed {
		return nil, cmp.Or(failure, err)
	}
	return e.resume(ctx, enrollment, join)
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
