package attest

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	josejson "github.com/go-jose/go-jose/v4/json"
	"github.com/go-jose/go-jose/v4/jwt"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kind"
)

var (
	issuerPattern    = regexp.MustCompile(`^https://[^?#\s/][^?#\s]*$`)
	shortNamePattern = regexp.MustCompile(`^[0-9a-z]+(-[0-9a-z]+)*$`)
	// OpenID Connect allows a subject 255 ASCII characters.
	subjectPattern = regexp.MustCompile(`^[ -~]{1,255}$`)
)

// JWTConfig says which OIDC issuers to trust.
type JWTConfig struct {
	// Audience is accepted in a token's `aud` claim, besides the plane's name. Tetrate's equivalent is `uid`.
	Audience string `yaml:"audience,omitempty"`
	// Issuers are the trusted issuers. With neither `jwksUri` nor `jwks`, an issuer's keys are found by OIDC discovery.
	Issuers []Issuer `yaml:"issuers,omitempty"`
}

// Issuer is a trusted issuer. With neither JWKSURI nor JWKS, its keys are found by OIDC discovery.
type Issuer struct {
	// Issuer is the issuer's URL, which must equal the `iss` claim exactly.
	Issuer string `yaml:"issuer"`
	// ShortName stands for the issuer in the names of registrations.
	ShortName string `yaml:"shortName"`
	// JWKSURI is the URL of the issuer's public keys.
	JWKSURI string `yaml:"jwksUri,omitempty"`
	// JWKS is the issuer's public keys, as the text of a JWKS.
	JWKS string `yaml:"jwks,omitempty"`
	// TokenFields says where to find fields in a token.
	TokenFields struct {
		// Attributes says where to find the attributes that a policy can match.
		Attributes struct {
			// JSONPath points at the claim that holds a host's attributes.
			JSONPath string `yaml:"jsonPath,omitempty"`
		} `yaml:"attributes,omitempty"`
	} `yaml:"tokenFields,omitempty"`
}

func (c JWTConfig) check(p *problems) {
	issuers, names := map[string]bool{}, map[string]bool{}
	for i, issuer := range c.Issuers {
		field := fmt.Sprintf("jwt.issuers[%d]", i)
		p.match(field+".issuer", issuer.Issuer, issuerPattern, "an https:// URL with no query or fragment")
		p.unique(field+".issuer", issuer.Issuer, issuers)
		p.match(field+".shortName", issuer.ShortName, shortNamePattern, "lower-case letters and digits, with single hyphens between")
		p.unique(field+".shortName", issuer.ShortName, names)
		p.endpoint(field+".jwksUri", issuer.JWKSURI)
		if issuer.JWKS != "" && issuer.JWKSURI != "" {
			p.add(field, "set jwks or jwksUri, not both")
		}
		if _, err := parseKeys([]byte(issuer.JWKS)); issuer.JWKS != "" && err != nil {
			p.add(field+".jwks", "%v", err)
		}
		if _, err := parseClaimPath(issuer.TokenFields.Attributes.JSONPath); err != nil {
			p.add(field+".tokenFields.attributes.jsonPath", "%v", err)
		}
	}
}

type jwtAttestor struct {
	audience string
	issuers  map[string]jwtIssuer
}

type jwtIssuer struct {
	shortName  string
	keys       *keySet
	attributes claimPath
}

func newJWT(config JWTConfig, client *http.Client) (*jwtAttestor, error) {
	a := &jwtAttestor{audience: config.Audience, issuers: map[string]jwtIssuer{}}
	for _, issuer := range config.Issuers {
		path, err := parseClaimPath(issuer.TokenFields.Attributes.JSONPath)
		if err != nil {
			return nil, err
		}
		keys := remoteKeys(client, issuer.Issuer, issuer.JWKSURI)
		if issuer.JWKS != "" {
			keys = &keySet{issuer: issuer.Issuer}
			if keys.last.keys, err = parseKeys([]byte(issuer.JWKS)); err != nil {
				return nil, err
			}
		}
		a.issuers[issuer.Issuer] = jwtIssuer{issuer.ShortName, keys, path}
	}
	return a, nil
}

func (*jwtAttestor) kind() kind.Kind { return kind.JWT{} }

func (*jwtAttestor) takes(evidence *onboardingv1.Evidence) bool { return evidence.GetJwt() != nil }

func (a *jwtAttestor) trusts(id registration.Identity) bool {
	_, trusted := a.issuers[id.JWT.Issuer]
	return trusted
}

func (a *jwtAttestor) verify(ctx context.Context, p proof) (Attested, error) {
	planeName, text, now := p.planeName, p.evidence.GetJwt().GetToken(), p.now
	token, claims, err := parseToken(text, jose.RS256, jose.RS384, jose.RS512, jose.PS256,
		jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA)
	if err != nil {
		return Attested{}, err
	}
	issuer, ok := a.issuers[claims.Issuer]
	if !ok {
		return Attested{}, untrusted("the plane does not trust issuer %.200q, which must match to the last slash", claims.Issuer)
	}
	payload, err := issuer.keys.payload(ctx, token, now)
	if err != nil {
		return Attested{}, err
	}
	if err := checkLifetime(claims, now); err != nil {
		return Attested{}, err
	}
	audience := cmp.Or(a.audience, planeName)
	if !claims.Audience.Contains(audience) && !claims.Audience.Contains(planeName) {
		return Attested{}, wrongAudience("the token's audience is %.200q, and this plane's is %q", strings.Join(claims.Audience, ", "), audience)
	}
	if !subjectPattern.MatchString(claims.Subject) {
		return Attested{}, malformed("the token's sub is not 1 to 255 printable ASCII characters")
	}
	id := &registration.JWTIdentity{Issuer: claims.Issuer, Subject: claims.Subject, Attributes: issuer.attributes.attributes(payload)}
	return Attested{Identity: registration.Identity{JWT: id}, Kind: kind.JWT{ShortName: issuer.shortName}}, nil
}

// parseToken reads a JWT. Its claims may be believed once a key set has
// returned its payload, which is the very bytes that they were read from.
func parseToken(text string, algorithms ...jose.SignatureAlgorithm) (*jose.JSONWebSignature, jwt.Claims, error) {
	var claims jwt.Claims
	token, err := jose.ParseSignedCompact(text, algorithms)
	if err != nil {
		return nil, claims, malformed("the token is not a JWT signed with one of %v", algorithms)
	}
	// This decoder refuses repeated keys and minds their case.
	if josejson.Unmarshal(token.UnsafePayloadWithoutVerification(), &claims) != nil {
		return nil, claims, malformed("the token's claims are not well formed")
	}
	return token, claims, nil
}

func checkLifetime(claims jwt.Claims, now time.Time) error {
	if claims.Expiry == nil {
		return malformed("the token has no exp, and one that never expires is not accepted")
	}
	if expiry := claims.Expiry.Time(); now.After(expiry.Add(leeway)) {
		return expired("the token expired at %s", expiry.UTC().Format(time.RFC3339))
	}
	for _, start := range []*jwt.NumericDate{claims.NotBefore, claims.IssuedAt} {
		if start.Time().After(now.Add(leeway)) {
			return premature("the token is not valid until %s", start.Time().UTC().Format(time.RFC3339))
		}
	}
	return nil
}
