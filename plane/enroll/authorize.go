package enroll

import (
	"context"
	"time"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/admit"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kind"
	"mesh.internal/onboarding/plane/kube"
)

// proofLasts is how long the key of a cloud or OIDC host is enough once the host has no registration.
const proofLasts = time.Hour

// Authorization is what an enrolled host may do. A nil refusal allows it.
type Authorization struct {
	// Link is for a link, which brings a fresh proof, and Stream for a tunnel or a download, which brings only the key.
	Link, Stream *onboardingv1.Refusal
	// Objection says that policy or the plane's trust no longer admits the host. A registered host then has its grace period.
	Objection *onboardingv1.Refusal
}

// facts is all that authorize reads.
type facts struct {
	enrollment          *onboarding.Enrollment
	trusted, registered bool
	// decision is nil if the group does not exist.
	decision *admit.Decision
	now      time.Time
}

// Authorize is the one judgement of an enrolled host, for links, tunnels, downloads and its records. The group is nil if it does not exist.
func (e *Enroller) Authorize(ctx context.Context, enrollment *onboarding.Enrollment, group *networkingv1.WorkloadGroup) (Authorization, error) {
	spec := &enrollment.Spec
	f := facts{enrollment: enrollment, trusted: e.Attestor.Trusts(spec.Identity), now: time.Now()}
	var err error
	if f.registered, err = kube.Find(ctx, e.Cluster, HostKey(enrollment),
		new(registration.WorkloadAutoRegistration), client.UnsafeDisableDeepCopy); err != nil {
		return Authorization{}, err
	}
	if group != nil {
		rules, err := e.Admitter.Rules(ctx, group)
		if err != nil {
			return Authorization{}, err
		}
		f.decision = new(decide(rules.Decide, spec, f.registered))
	}
	return authorize(f), nil
}

func authorize(f facts) (a Authorization) {
	spec := &f.enrollment.Spec
	_, unknown := kind.Of(spec.Identity)
	switch {
	case spec.Evicted:
		return Authorization{Link: Barred(f.enrollment), Stream: Barred(f.enrollment)}
	case unknown != nil:
		refusal := onboardingv1.Refuse(onboardingv1.Refusal_REASON_UNTRUSTED_SOURCE, "upgrade the plane to the version that enrolled the host", "%v", unknown)
		return Authorization{Link: refusal, Stream: refusal, Objection: refusal}
	case !f.trusted:
		untrusted := onboardingv1.Refuse(onboardingv1.Refusal_REASON_UNTRUSTED_SOURCE,
			"if that is a mistake, put it back in the plane's identity configuration",
			"the plane no longer trusts this host's account, project, subscription or issuer")
		return Authorization{Link: untrusted, Stream: untrusted, Objection: untrusted}
	case f.decision == nil:
		// The sidecar is left alone while its group is away.
		a.Link = GroupMissing(types.NamespacedName{Namespace: spec.Namespace, Name: spec.Group})
	case !f.decision.Admitted:
		if !f.decision.Undecided {
			a.Objection = notAdmitted(*f.decision)
		}
		if spec.Dismissed {
			a.Link = notAdmitted(*f.decision)
			a.Link.Reason = onboardingv1.Refusal_REASON_ADMISSION_ENDED
		} else if !f.registered {
			a.Link, a.Stream = notAdmitted(*f.decision), a.Objection
		}
	}
	switch {
	case spec.Dismissed:
		a.Stream = Barred(f.enrollment)
	case a.Stream == nil && kind.TraitsOf(spec.Identity).Attested && !f.registered && spec.AbsentSince != nil && f.now.Sub(spec.AbsentSince.Time) > proofLasts:
		a.Stream = onboardingv1.Refuse(onboardingv1.Refusal_REASON_UNAVAILABLE, "see why its link fails; the agent keeps retrying",
			"the host has had no link for over %s, so nothing vouches for its key", proofLasts)
	}
	return a
}

// AuthorizeKey returns the enrollment under which a key may download and use the tunnel, or the refusal. It reads only the cache.
func (e *Enroller) AuthorizeKey(ctx context.Context, key []byte, name types.NamespacedName) (*onboarding.Enrollment, error) {
	enrollment, err := e.OfKey(ctx, key, name)
	if err != nil {
		return nil, err
	}
	group, err := kube.Get[networkingv1.WorkloadGroup](ctx, e.Cluster, name)
	if err != nil {
		return nil, err
	}
	allowed, err := e.Authorize(ctx, enrollment, group)
	if err == nil && allowed.Stream != nil {
		return nil, allowed.Stream
	}
	return enrollment, err
}
