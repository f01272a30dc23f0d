package attest

import (
	"context"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kind"
)

// A verifier checks the proofs of one kind of identity. New lists them all.
type verifier interface {
	kind() kind.Kind
	// takes reports whether the evidence is for this verifier. The first that takes it has the last word.
	takes(*onboardingv1.Evidence) bool
	// verify returns only what the proof vouches for. Its errors are refusals.
	verify(context.Context, proof) (Attested, error)
	// trusts is called only for identities of the verifier's kind.
	trusts(registration.Identity) bool
}

// A cloudVerifier also has an API that says more of a host than its proof does.
type cloudVerifier interface {
	verifier
	setup() kind.Setup
	// lookUp is given a trusted host, either just verified or as it is on record, and leaves it unchanged.
	lookUp(context.Context, Attested) (Attested, error)
	// renew copies to a host's record what a fresh proof says, and keeps what only a look-up can tell. It may change stored.
	renew(stored, proved Attested) Attested
}

// proof is a host's evidence, and what it must be bound to.
type proof struct {
	planeName string
	digest    onboardingv1.Digest
	evidence  *onboardingv1.Evidence
	now       time.Time
	// enrolled says that the host has signed with a key that is enrolled.
	enrolled bool
}
