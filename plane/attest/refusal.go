package attest

import (
	"errors"
	"strings"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

func malformed(format string, args ...any) error {
	return onboardingv1.Refuse(onboardingv1.Refusal_REASON_PROOF_MALFORMED,
		"check that the agent's host setting names where this host really runs", format, args...)
}

func tooLarge(format string, args ...any) error {
	return onboardingv1.Refuse(onboardingv1.Refusal_REASON_PROOF_TOO_LARGE,
		"have the issuer leave out the claims that no policy uses", format, args...)
}

func forged(format string, args ...any) error {
	return onboardingv1.Refuse(onboardingv1.Refusal_REASON_PROOF_FORGED,
		"if the host is genuine, check the certificates and keys in the plane's identity configuration", format, args...)
}

func replayed(format string, args ...any) error {
	return onboardingv1.Refuse(onboardingv1.Refusal_REASON_PROOF_REPLAYED,
		"a proof is good for one connection; the agent makes a new one when it tries again", format, args...)
}

func expired(format string, args ...any) error {
	return onboardingv1.Refuse(onboardingv1.Refusal_REASON_PROOF_EXPIRED,
		"renew the credential, and check the clocks of the host and the plane", format, args...)
}

func premature(format string, args ...any) error {
	return onboardingv1.Refuse(onboardingv1.Refusal_REASON_CLOCK_SKEW,
		"check the clocks of the host, the issuer and the plane", format, args...)
}

func wrongAudience(format string, args ...any) error {
	return onboardingv1.Refuse(onboardingv1.Refusal_REASON_PROOF_AUDIENCE,
		"have the token issued for this plane", format, args...)
}

func untrusted(format string, args ...any) error {
	return onboardingv1.Refuse(onboardingv1.Refusal_REASON_UNTRUSTED_SOURCE,
		"add it to the plane's identity configuration", format, args...)
}

// notRunning is for a proof that has outlived the instance's run.
func notRunning(instance, state string) error {
	return onboardingv1.Refuse(onboardingv1.Refusal_REASON_PROOF_EXPIRED,
		"start the instance", "the cloud says that instance %s is %s", instance, state)
}

// ended is the refusal of a task that its cloud has stopped or does not list.
type ended struct{ refusal error }

func (e ended) Error() string { return e.refusal.Error() }
func (e ended) Unwrap() error { return e.refusal }

// HasEnded reports whether a look-up of a task that was once confirmed has found it gone for good.
func HasEnded(err error) bool {
	_, is := errors.AsType[ended](err)
	return is
}

// orUnavailable passes a refusal through, and turns any other error into one
// that says to try again.
func orUnavailable(err error, fix, what string) error {
	if HasEnded(err) {
		return err
	}
	if refusal := onboardingv1.RefusalOf(err); refusal != nil {
		return refusal
	}
	// SDK errors run over many lines.
	cause := strings.Join(strings.Fields(err.Error()), " ")
	return onboardingv1.Refuse(onboardingv1.Refusal_REASON_UNAVAILABLE, fix, "%s: %.400s", what, cause)
}
