package attest_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab/cloudmock"
	"mesh.internal/onboarding/plane/attest"
)

func (w *world) tokenWith(claim string, value any) *onboardingv1.Evidence {
	claims := w.Claims("press-7", planeName, nil)
	claims[claim] = value
	return jwtProof(cloudmock.SignJWT(w.IssuerKey(), claims))
}

func (w *world) token() *onboardingv1.Evidence { return jwtProof(w.Token("press-7", planeName, nil)) }

func TestTokens(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		expectHost(t, w.accepts(jwtProof(w.Token("press-7", planeName, map[string]string{"hall": "b"}))),
			`{name: g-jwt-plant--press-7, identity: {jwt: {issuer: "`+w.Issuer()+`", subject: press-7, attributes: {hall: b}}}}`)
		w.accepts(w.tokenWith("nbf", time.Now().Add(30*time.Second).Unix()))
		w.with(func(c *attest.Config) { c.JWT.Audience = "mesh" }).accepts(w.tokenWith("aud", []string{"other", "mesh"}))

		w.refuses(w.tokenWith("iss", w.Issuer()+"/"), untrusted, "last slash")
		w.refuses(w.tokenWith("aud", "other"), audience, planeName)
		w.refuses(w.tokenWith("exp", time.Now().Add(-2*time.Minute).Unix()), expired, "expired at")
		w.refuses(w.tokenWith("exp", nil), malformed, "no exp")
		w.refuses(w.tokenWith("nbf", time.Now().Add(time.Hour).Unix()), skewed, "not valid until")
		w.refuses(w.tokenWith("sub", "a\x1b[2J"), malformed, "sub")
		w.refuses(w.tokenWith("groups", strings.Repeat("x", 1<<15)), tooLarge, "limit")

		mine, other := strings.Split(w.token().GetJwt().GetToken(), "."), strings.Split(w.Token("press-8", planeName, nil), ".")
		w.refuses(jwtProof(mine[0]+"."+other[1]+"."+mine[2]), forged, "not signed by")
		w.refuses(jwtProof(base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`))+"."+mine[1]+"."), malformed, "not a JWT signed with")
		w.refuses(jwtProof(cloudmock.SignJWT(jose.JSONWebKey{Key: make([]byte, 32), Algorithm: "HS256"}, w.Claims("a", planeName, nil))), malformed, "not a JWT signed with")
	})
}

func TestIssuerKeysRotate(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		retired := w.IssuerKey()
		old := func() *onboardingv1.Evidence {
			return jwtProof(cloudmock.SignJWT(retired, w.Claims("a", planeName, nil)))
		}
		w.accepts(old())
		w.RotateIssuerKey(true)
		time.Sleep(10 * time.Second)
		w.accepts(w.token())
		w.accepts(old())

		w.RotateIssuerKey(false)
		time.Sleep(6 * time.Minute)
		before := w.Calls(cloudmock.OIDC)
		for range 50 {
			w.refuses(old(), forged, "not signed by")
		}
		if calls := w.Calls(cloudmock.OIDC) - before; calls != 2 {
			t.Errorf("an unknown key caused %d requests", calls)
		}

		w.Inject(cloudmock.OIDC, cloudmock.Status(http.StatusBadGateway, ""))
		time.Sleep(23 * time.Hour)
		w.accepts(w.token())
		time.Sleep(2 * time.Hour)
		w.refuses(w.token(), unavailable, "502")
	})
}

func TestWhereKeysComeFrom(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		key := w.IssuerKey()
		set, _ := json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{key.Public()}})
		w.with(func(c *attest.Config) { c.JWT.Issuers[0].JWKS = string(set) }).accepts(w.token())
		w.with(func(c *attest.Config) { c.JWT.Issuers[0].JWKSURI = w.Issuer() + "/keys" }).accepts(w.token())
		if calls := w.Calls(cloudmock.OIDC); calls != 1 {
			t.Errorf("fixed keys and a URL took %d requests", calls)
		}
		for want, discovery := range map[string]string{
			"is about issuer":      fmt.Sprintf(`{"issuer": "https://other.test", "jwks_uri": %q}`, w.Issuer()+"/keys"),
			"no https:// jwks_uri": fmt.Sprintf(`{"issuer": %q, "jwks_uri": "http://keys.test"}`, w.Issuer()),
			"longer than":          strings.Repeat(" ", 1<<20),
		} {
			w.Inject(cloudmock.OIDC, cloudmock.Status(http.StatusOK, discovery))
			w.with(nil).refuses(w.token(), unavailable, want)
		}
	})
}

func TestAttributePaths(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		token := w.tokenWith("a.b c", json.RawMessage(`{"d": {"text": "\u00e9", "id": 9007199254740993, "on": true, "list": [], "none": null}}`))
		found := map[string]string{"text": "é", "id": "9007199254740993", "on": "true"}
		for path, want := range map[string]map[string]string{`.a\.b\ c.d`: found, `$['a\.b\ c'].d`: found, ".absent.d": nil, ".sub": nil, "": nil} {
			plane := w.with(func(c *attest.Config) { c.JWT.Issuers[0].TokenFields.Attributes.JSONPath = path })
			if got := plane.accepts(token).Identity.JWT.Attributes; !maps.Equal(got, want) {
				t.Errorf("%s gave %v", path, got)
			}
		}
	})
}
