package enroll

import (
	"cmp"
	"context"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/enroll/token"
	"mesh.internal/onboarding/plane/kind"
)

// byToken serves a host whose key is its whole identity. Only its first join spends a token.
func (e *Enroller) byToken(ctx context.Context, join Join) (*onboarding.Enrollment, error) {
	key, evidence := Fingerprint(join.Key), join.Evidence.GetToken()
	use := token.Use{Group: join.Group, Evidence: evidence, Key: key, Source: join.Source}
	enrollment, found, err := e.read(ctx, enrollmentName("token-"+key, join))
	if err != nil {
		return nil, err
	}
	switch {
	case found && (enrollment.Spec.Evicted || inGroup(enrollment, join.Group)):
		return e.resume(ctx, enrollment, join)
	case evidence == nil:
		return nil, NotEnrolled()
	case !e.Serves(join.Group.Namespace):
		return nil, token.Unknown()
	}

	ephemeral, unusable := e.Ledger.Check(ctx, use)
	if refusal := onboardingv1.RefusalOf(unusable); unusable != nil && (refusal == nil || refusal.GetReason() == onboardingv1.Refusal_REASON_TOKEN_UNKNOWN) {
		return nil, unusable
	}
	// The host has shown the secret, so it may learn more. Nothing is spent until all else is in order.
	identity := registration.Identity{JoinToken: &registration.JoinTokenIdentity{Token: evidence.GetId(), Key: key}}
	name := kind.Token{Hostname: evidence.GetHostname()}.HostName(join.Group.Name, identity)
	group, err := e.group(ctx, join.Group)
	if err != nil {
		return nil, cmp.Or(unusable, err)
	}
	enrollment.Spec.Identity, enrollment.Spec.Ephemeral = identity, ephemeral
	rule, err := e.admit(ctx, group, &enrollment.Spec)
	if err = cmp.Or(unusable, err, e.checkMachine(ctx, enrollment, join)); err == nil {
		err = e.Ledger.Spend(ctx, use)
	}
	if err != nil {
		return nil, e.report(group, name, err)
	}
	if err := e.place(ctx, enrollment, join, name); err != nil {
		return nil, err
	}
	e.audit(enrollment, join, rule)
	return enrollment, nil
}
