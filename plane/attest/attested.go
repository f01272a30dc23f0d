package attest

import (
	"errors"
	"net/netip"
	"slices"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kind"
)

// Attested is a host whose proof has been verified.
type Attested struct {
	Kind     kind.Kind
	Identity registration.Identity
	// Cloud is nil for a host that an OIDC issuer vouches for.
	Cloud *onboarding.CloudFacts

	// Hint is where the host says that it can be looked up, which nothing vouches for.
	Hint string
}

// HintOf returns all of a proof that a later look-up needs.
func HintOf(evidence *onboardingv1.Evidence) string { return evidence.GetAzure().GetResourceId() }

// Recall returns an enrolled host as it is on record.
func Recall(spec *onboarding.EnrollmentSpec) (Attested, error) {
	k, err := kind.Of(spec.Identity)
	if err != nil {
		return Attested{}, err
	}
	if k.InstanceKey(spec.Identity) == "" {
		return Attested{}, errors.New("the enrollment's identity names no instance")
	}
	return Attested{Kind: k, Identity: *spec.Identity.DeepCopy(), Cloud: spec.Cloud.DeepCopy()}, nil
}

// InstanceKey is the same for every proof of one machine and differs between machines.
func (a Attested) InstanceKey() string { return a.Kind.InstanceKey(a.Identity) }

// HostName is the name of the host's registration in a group. It is final once the host has been verified and looked up.
func (a Attested) HostName(group string) string { return a.Kind.HostName(group, a.Identity) }

// addAddress records an address once, and ignores one that is absent.
func addAddress(facts *onboarding.CloudFacts, text string, reach registration.Reach) {
	ip, err := netip.ParseAddr(text)
	address := registration.Address{IP: ip.String(), Type: reach}
	if err == nil && !slices.Contains(facts.Addresses, address) {
		facts.Addresses = append(facts.Addresses, address)
	}
}

// addOtherAddresses records private addresses after the primary ones, in an
// order that does not depend on the API's.
func addOtherAddresses(facts *onboarding.CloudFacts, others []string) {
	for _, text := range slices.Sorted(slices.Values(others)) {
		addAddress(facts, text, registration.ReachVPC)
	}
}

// addPublicAddresses is addOtherAddresses for those on the internet.
func addPublicAddresses(facts *onboarding.CloudFacts, others []string) {
	for _, text := range slices.Sorted(slices.Values(others)) {
		addAddress(facts, text, registration.ReachInternet)
	}
}
