package kind

import (
	"cmp"
	"fmt"

	"mesh.internal/onboarding/plane/crd/externalworkload"
	"mesh.internal/onboarding/plane/crd/policy"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube/naming"
)

// Token is a host that enrolled with a join token, whose key is its whole identity.
type Token struct {
	// Hostname is what the host calls itself, for HostName.
	Hostname string
}

// Traits implements Kind.
func (Token) Traits() Traits {
	return Traits{Name: "token", Noun: "join token", Portable: true, Selectable: true}
}

// Has implements Kind.
func (Token) Has(id registration.Identity) bool { return id.JoinToken != nil }

// InstanceKey implements Kind.
func (Token) InstanceKey(id registration.Identity) string {
	return id.JoinToken.Key
}

// HostName implements Kind.
func (k Token) HostName(group string, id registration.Identity) string {
	return naming.Join(group, "token", cmp.Or(naming.Clean(k.Hostname, 40), "host"), fmt.Sprintf("%.6s", id.JoinToken.Key))
}

// Tenant implements Kind.
func (Token) Tenant(id registration.Identity) string {
	return "join token " + id.JoinToken.Token
}

// Match implements Kind.
func (Token) Match(policy.Matcher) (Conditions, bool) { return nil, false }

// Select implements Kind.
func (Token) Select(selector externalworkload.IdentitySelector) []Entry {
	if !selector.JoinToken.Enable {
		return nil
	}
	return []Entry{{Path: "joinToken"}}
}
