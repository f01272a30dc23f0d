// Package kind says what each kind of identity means to the plane: how its hosts
// are told apart and named, and what a policy can ask of them. It does no I/O.
//
// A new kind is a file here with a line in All, and a verifier in package attest.
package kind

import (
	"errors"

	"mesh.internal/onboarding/plane/crd/externalworkload"
	"mesh.internal/onboarding/plane/crd/policy"
	"mesh.internal/onboarding/plane/crd/registration"
)

// Kind is one kind of identity. A method that takes an identity is called only for one that the kind Has.
type Kind interface {
	Traits() Traits
	// Has reports whether an identity is of this kind. No two kinds have the same one.
	Has(registration.Identity) bool
	// InstanceKey is the same for every proof of one host and differs between hosts. It uses nothing that a look-up adds.
	// Enrollments are named for it, so its form never changes. It is empty if the identity names no one host.
	InstanceKey(registration.Identity) string
	// HostName is the name of the host's registration in a group, once the host has been looked up.
	HostName(group string, id registration.Identity) string
	// Tenant names the account, project, subscription or issuer that vouches for the host.
	Tenant(registration.Identity) string
	// Match compiles a matcher of an OnboardingPolicy. It returns false for one that describes another kind.
	Match(policy.Matcher) (Conditions, bool)
	// Select compiles the entries of an ExternalWorkload's selector that describe this kind.
	Select(externalworkload.IdentitySelector) []Entry
}

// Name is a kind's short name. It starts the names of enrollments, and is a value in --json and in metrics.
type Name string

// Traits are what all the hosts of a kind have in common.
type Traits struct {
	Name Name
	// Noun is what messages call the kind.
	Noun string
	// Attested hosts bring a fresh proof to every link, and can enroll again by themselves.
	Attested bool
	// Portable identities are not tied to one machine by their proof, so the plane looks out for copies.
	Portable bool
	// Ephemeral hosts never return, so their enrollments go soon after they do.
	Ephemeral bool
	// OwnAddressOnly hosts may register no address but one that their cloud lists.
	OwnAddressOnly bool
	// NoCapture hosts may not change their firewall.
	NoCapture bool
	// Selectable hosts can be named by an ExternalWorkload's selector.
	Selectable bool
}

// Setup is how a plane is set up for one kind of cloud host.
type Setup struct {
	// Trusted is whether any account, project or subscription is.
	Trusted bool
	// LooksUp is whether the plane asks the cloud's API. If it does not, only signed facts are known.
	LooksUp bool
}

// All returns every kind.
func All() []Kind {
	return []Kind{
		EC2{},
		ECS{},
		GCE{},
		Azure{},
		JWT{},
		Token{},
	}
}

// ErrUnknown is the error for an identity that no kind has.
var ErrUnknown = errors.New("this version of the plane does not know the host's kind of identity")

// Of returns an identity's kind, or ErrUnknown.
func Of(id registration.Identity) (Kind, error) {
	for _, k := range All() {
		if k.Has(id) {
			return k, nil
		}
	}
	return nil, ErrUnknown
}

// TraitsOf is for showing and tidying up records, which must go on when one is of an unknown kind, as after a rollback.
// Such a host is named "unknown", and has the traits that grant it least. Whatever admits a host uses Of.
func TraitsOf(id registration.Identity) Traits {
	k, err := Of(id)
	if err != nil {
		return Traits{Name: "unknown", Noun: "unknown", Attested: true, Portable: true}
	}
	return k.Traits()
}
