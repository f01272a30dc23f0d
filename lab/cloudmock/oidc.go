package cloudmock

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"net/http"
	"time"

	"github.com/go-jose/go-jose/v4"
)

// Issuer is the URL of the OIDC issuer.
func (c *Clouds) Issuer() string { return c.URL + "/issuer" }

// IssuerKey is the key with which the issuer signs now.
func (c *Clouds) IssuerKey() jose.JSONWebKey {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.issuerKeys[len(c.issuerKeys)-1]
}

// RotateIssuerKey has the issuer sign with a new key, and keep publishing the old ones or not.
func (c *Clouds) RotateIssuerKey(keepOld bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !keepOld {
		c.issuerKeys = nil
	}
	c.issuerKeys = append(c.issuerKeys, jose.JSONWebKey{Key: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), KeyID: rand.Text(), Algorithm: "ES256"})
}

// Claims are those of a token that is good for an hour.
func (c *Clouds) Claims(subject, audience string, attributes map[string]string) map[string]any {
	return object{
		"iss": c.Issuer(), "sub": subject, "aud": []string{audience}, "attributes": attributes,
		"iat": time.Now().Unix(), "exp": time.Now().Add(time.Hour).Unix(),
	}
}

// Token is a JWT from the issuer.
func (c *Clouds) Token(subject, audience string, attributes map[string]string) string {
	return SignJWT(c.IssuerKey(), c.Claims(subject, audience, attributes))
}

func (c *Clouds) routeOIDC() {
	c.routes.HandleFunc("GET /issuer/.well-known/openid-configuration", func(w http.ResponseWriter, r *http.Request) {
		if c.receive(OIDC, "", w, r) {
			writeJSON(w, http.StatusOK, object{"issuer": c.Issuer(), "jwks_uri": c.Issuer() + "/keys"})
		}
	})
	c.routes.HandleFunc("GET /issuer/keys", func(w http.ResponseWriter, r *http.Request) {
		if !c.receive(OIDC, "", w, r) {
			return
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		var keys []jose.JSONWebKey
		for _, key := range c.issuerKeys {
			keys = append(keys, key.Public())
		}
		writeJSON(w, http.StatusOK, object{"keys": keys})
	})
}
