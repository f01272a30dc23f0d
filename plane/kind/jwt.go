package kind

import (
	"fmt"

	"mesh.internal/onboarding/plane/crd/externalworkload"
	"mesh.internal/onboarding/plane/crd/policy"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube/naming"
)

// JWT is a host that an OIDC issuer vouches for.
type JWT struct {
	// ShortName stands for the issuer in HostName. The verifier of a token sets it.
	ShortName string
}

// Traits implements Kind.
func (JWT) Traits() Traits {
	return Traits{Name: "jwt", Noun: "JWT", Attested: true, Portable: true}
}

// Has implements Kind.
func (JWT) Has(id registration.Identity) bool { return id.JWT != nil }

// InstanceKey implements Kind.
func (JWT) InstanceKey(id registration.Identity) string {
	// Both parts may hold slashes.
	return fmt.Sprintf("jwt/%q/%q", id.JWT.Issuer, id.JWT.Subject)
}

// HostName implements Kind.
func (k JWT) HostName(group string, id registration.Identity) string {
	return naming.Join(group, "jwt", k.ShortName+"--"+id.JWT.Subject)
}

// Tenant implements Kind.
func (JWT) Tenant(id registration.Identity) string {
	return "issuer " + id.JWT.Issuer
}

// Match implements Kind.
func (JWT) Match(matcher policy.Matcher) (r Conditions, ok bool) {
	if matcher.JWT == nil {
		return nil, false
	}
	m := matcher.JWT
	r.require("jwt.issuer", jwtIssuer(), m.Issuer)
	r.narrow("jwt.subjects", jwtSubject(), m.Subjects)
	for _, wanted := range m.Attributes {
		r = append(r, Condition{Field: "jwt.attributes", Attribute: jwtAttribute(wanted.Name), want: wanted.Values, anyValue: len(wanted.Values) == 0})
	}
	return r, true
}

// Select implements Kind.
func (JWT) Select(externalworkload.IdentitySelector) []Entry {
	return nil
}

func jwtIssuer() Attribute {
	return single("issuer", FromIdentity, func(h Host) string { return h.Identity.JWT.Issuer })
}

func jwtSubject() Attribute {
	return single("subject", FromIdentity, func(h Host) string { return h.Identity.JWT.Subject })
}

func jwtAttribute(name string) Attribute {
	return Attribute{
		Noun: fmt.Sprintf("attribute %q", name),
		Read: func(h Host) []string { return valueOf(h.Identity.JWT.Attributes, name) },
	}
}
