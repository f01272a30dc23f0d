package enroll

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

const (
	hostIndex    = "host"
	keyIndex     = "key"
	tokenIndex   = "token"
	machineIndex = "machine"
)

// Index lets a cache find enrollments by host, by key, by token and by machine.
func Index(ctx context.Context, indexer client.FieldIndexer) error {
	by := func(index string, value func(*onboarding.Enrollment) string) error {
		return indexer.IndexField(ctx, &onboarding.Enrollment{}, index, func(object client.Object) []string {
			if enrollment, ok := object.(*onboarding.Enrollment); ok {
				return []string{value(enrollment)}
			}
			return nil
		})
	}
	return errors.Join(
		by(hostIndex, func(e *onboarding.Enrollment) string { return HostKey(e).String() }),
		by(tokenIndex, func(e *onboarding.Enrollment) string { return e.Spec.Namespace + "/" + TokenOf(e.Spec.Identity) }),
		by(keyIndex, func(e *onboarding.Enrollment) string { return Fingerprint(e.Spec.PublicKey) }),
		by(machineIndex, machineOf))
}

// HostKey names the registration and the entry of an enrolled host.
func HostKey(enrollment *onboarding.Enrollment) types.NamespacedName {
	return types.NamespacedName{Namespace: enrollment.Spec.Namespace, Name: enrollment.Spec.Host}
}

// HostOf maps an enrollment to its host, for a controller's watch.
func HostOf(_ context.Context, object client.Object) []reconcile.Request {
	enrollment, ok := object.(*onboarding.Enrollment)
	if !ok {
		return nil
	}
	return []reconcile.Request{{NamespacedName: HostKey(enrollment)}}
}

// OfHost returns from an indexed cache the enrollment behind a registration, or nil.
func OfHost(ctx context.Context, cache client.Reader, host types.NamespacedName) (*onboarding.Enrollment, error) {
	var found onboarding.EnrollmentList
	if err := cache.List(ctx, &found, client.MatchingFields{hostIndex: host.String()}); err != nil || len(found.Items) == 0 {
		return nil, err
	}
	return &found.Items[0], nil
}

// OfKey returns from the cache the enrollment of a key in a group, or the refusal of a key that has none.
func (e *Enroller) OfKey(ctx context.Context, key []byte, group types.NamespacedName) (*onboarding.Enrollment, error) {
	var found onboarding.EnrollmentList
	if err := e.Cluster.List(ctx, &found, client.MatchingFields{keyIndex: Fingerprint(key)}); err != nil {
		return nil, err
	}
	for i := range found.Items {
		if enrollment := &found.Items[i]; inGroup(enrollment, group) && e.Serves(group.Namespace) {
			return enrollment, nil
		}
	}
	return nil, NotEnrolled()
}

// CountOfToken returns a count of the enrollments that a token has made, for an indexed cache.
func CountOfToken(cache client.Reader) func(context.Context, types.NamespacedName) (int, error) {
	return func(ctx context.Context, token types.NamespacedName) (int, error) {
		var found onboarding.EnrollmentList
		err := cache.List(ctx, &found, client.MatchingFields{tokenIndex: token.String()}, client.UnsafeDisableDeepCopy)
		return len(found.Items), err
	}
}

func inGroup(enrollment *onboarding.Enrollment, group types.NamespacedName) bool {
	return enrollment.Spec.Namespace == group.Namespace && enrollment.Spec.Group == group.Name
}

// TokenOf returns the id of the join token with which a host enrolled, if it had one.
func TokenOf(identity registration.Identity) string {
	return ptr.Deref(identity.JoinToken, registration.JoinTokenIdentity{}).Token
}

// Barred returns why an enrolled host must be out of the mesh, or nil.
func Barred(enrollment *onboarding.Enrollment) *onboardingv1.Refusal {
	switch spec := enrollment.Spec; {
	case spec.Evicted && spec.WholeHostEvicted:
		return onboardingv1.Refuse(onboardingv1.Refusal_REASON_EVICTED,
			"to undo that, run `onboarding-plane readmit --whole-host "+spec.Namespace+"/"+spec.Host+"`",
			"an operator has evicted this host, with all its workloads")
	case spec.Evicted:
		return onboardingv1.Refuse(onboardingv1.Refusal_REASON_EVICTED,
			"to undo that, run `onboarding-plane readmit "+spec.Namespace+"/"+spec.Host+"`", "an operator has evicted this host")
	case spec.Dismissed:
		return onboardingv1.Refuse(onboardingv1.Refusal_REASON_ADMISSION_ENDED,
			"change the policy so that it does; the agent keeps retrying", "policy no longer admits this host to %s/%s", spec.Namespace, spec.Group)
	default:
		return nil
	}
}

// NotEnrolled refuses a key that the plane does not know.
func NotEnrolled() *onboardingv1.Refusal {
	return onboardingv1.Refuse(onboardingv1.Refusal_REASON_NOT_ENROLLED,
		"give the host a join token or a cloud identity, or restore the plane's enrollments from a backup", "the plane does not know this host")
}

// GroupMissing refuses a host whose group does not exist.
func GroupMissing(group types.NamespacedName) *onboardingv1.Refusal {
	return onboardingv1.Refuse(onboardingv1.Refusal_REASON_GROUP_MISSING, "create it; the agent keeps retrying", "WorkloadGroup %s does not exist", group)
}
