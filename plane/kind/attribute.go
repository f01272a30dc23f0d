package kind

import (
	"slices"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

// Host is what has been verified of a host.
type Host struct {
	Identity registration.Identity
	// Cloud is nil when nothing is known beyond the identity.
	Cloud *onboarding.CloudFacts
}

// Origin is where an attribute is learnt, which decides what its absence means.
type Origin int

const (
	// FromIdentity is always known: absent means that the host has none.
	FromIdentity Origin = iota
	// FromProof is signed, but kept beside the identity.
	FromProof
	// FromAPI is known only once the cloud's API has been asked.
	FromAPI
)

// An Attribute is something that a rule can ask of a host.
type Attribute struct {
	Noun       string
	Origin     Origin
	IgnoreCase bool
	// Read is called only for hosts of the attribute's kind.
	Read func(Host) []string
}

// present drops the values that are not set.
func present(values ...string) []string {
	return slices.DeleteFunc(values, func(value string) bool { return value == "" })
}

// valueOf tells an empty value from a missing key.
func valueOf(pairs map[string]string, key string) []string {
	if value, ok := pairs[key]; ok {
		return []string{value}
	}
	return nil
}

func orZero[T any](pointer *T) T {
	if pointer == nil {
		var zero T
		return zero
	}
	return *pointer
}

// single is an attribute of which a host has at most one value.
func single(noun string, from Origin, read func(Host) string) Attribute {
	return Attribute{Noun: noun, Origin: from, Read: func(h Host) []string { return present(read(h)) }}
}

// several is an attribute that the cloud's API lists.
func several(noun string, read func(Host) []string) Attribute {
	return Attribute{Noun: noun, Origin: FromAPI, Read: read}
}

func (a Attribute) caseless() Attribute {
	a.IgnoreCase = true
	return a
}
