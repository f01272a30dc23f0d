package attest

import (
	"context"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
)

const (
	maxKeySet = 256 << 10
	// keyFetchInterval limits the fetches that unknown key ids can cause.
	keyFetchInterval = 10 * time.Second
	// Keys are kept as long as their reply says, within these limits.
	minKeyAge, maxKeyAge = time.Minute, time.Hour
	// keyGrace is how long old keys serve while their issuer is down.
	keyGrace = 24 * time.Hour
)

var maxAgePattern = regexp.MustCompile(`max-age=([0-9]{1,9})\b`)

// keySet is an issuer's signing keys, fixed or fetched.
type keySet struct {
	issuer string
	// url is where the keys are. If empty, OIDC discovery says.
	url     string
	client  *http.Client
	fetches *memo[struct{}, fetchedKeys] // Nil for fixed keys.

	mu   sync.Mutex
	last fetchedKeys
}

type fetchedKeys struct {
	keys    []jose.JSONWebKey
	expires time.Time
}

func remoteKeys(client *http.Client, issuer, url string) *keySet {
	return &keySet{issuer: issuer, url: url, client: client, fetches: newMemo[struct{}, fetchedKeys](keyFetchInterval)}
}

// parseKeys returns the public signing keys of a JWKS. It passes over keys of
// other kinds, so that one of those does not lock every host out.
func parseKeys(text []byte) ([]jose.JSONWebKey, error) {
	var set struct{ Keys []json.RawMessage }
	if err := json.Unmarshal(text, &set); err != nil {
		return nil, errors.New("it is not a JSON Web Key Set")
	}
	var keys []jose.JSONWebKey
	for _, raw := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) != nil || !key.IsPublic() || key.Use == "enc" {
			continue
		}
		if public, ok := key.Key.(*rsa.PublicKey); !ok || public.N.BitLen() >= 2048 && public.N.BitLen() <= maxKeyBits {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil, errors.New("it holds no public signing key (RSA keys need 2048 to 8192 bits)")
	}
	return keys, nil
}

// payload returns what the token's issuer signed.
func (s *keySet) payload(ctx context.Context, token *jose.JSONWebSignature, now time.Time) ([]byte, error) {
	s.mu.Lock()
	held := s.last
	s.mu.Unlock()
	payload, known := signedPayload(token, held.keys)
	if s.fetches != nil && (!known || now.After(held.expires)) {
		fresh, err := s.fetches.get(ctx, struct{}{}, s.fetch)
		switch {
		case err == nil:
			payload, _ = signedPayload(token, fresh.keys)
		case !known || now.After(held.expires.Add(keyGrace)):
			return nil, orUnavailable(err, "give the plane a route to the issuer, or its roots in endpointRoots", "cannot fetch the keys of "+s.issuer)
		}
	}
	if payload == nil {
		return nil, forged("the token is not signed by a key of %s", s.issuer)
	}
	return payload, nil
}

// signedPayload returns the payload if one of the keys signed it. Known is
// false if a newer key set might give another answer.
func signedPayload(token *jose.JSONWebSignature, keys []jose.JSONWebKey) (payload []byte, known bool) {
	header := token.Signatures[0].Header
	named := func(key jose.JSONWebKey) bool { return key.KeyID == header.KeyID }
	for _, key := range keys {
		if (header.KeyID == "" || key.KeyID == "" || named(key)) && (key.Algorithm == "" || key.Algorithm == header.Algorithm) {
			if payload, err := token.Verify(key); err == nil {
				return payload, true
			}
		}
	}
	return nil, header.KeyID != "" && slices.ContainsFunc(keys, named)
}

func (s *keySet) fetch(ctx context.Context) (fetchedKeys, error) {
	url, err := s.locate(ctx)
	if err != nil {
		return fetchedKeys{}, err
	}
	body, header, err := download(ctx, s.client, url, maxKeySet)
	if err != nil {
		return fetchedKeys{}, err
	}
	keys, err := parseKeys(body)
	if err != nil {
		return fetchedKeys{}, fmt.Errorf("%s: %w", url, err)
	}
	age := 5 * time.Minute
	if match := maxAgePattern.FindStringSubmatch(header.Get("Cache-Control")); match != nil {
		seconds, _ := strconv.Atoi(match[1]) // The pattern allows only numbers.
		age = min(max(time.Duration(seconds)*time.Second, minKeyAge), maxKeyAge)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = fetchedKeys{keys, time.Now().Add(age)}
	return s.last, nil
}

func (s *keySet) locate(ctx context.Context) (string, error) {
	if s.url != "" {
		return s.url, nil
	}
	url := strings.TrimSuffix(s.issuer, "/") + "/.well-known/openid-configuration"
	body, _, err := download(ctx, s.client, url, maxKeySet)
	if err != nil {
		return "", err
	}
	var discovery struct {
		Issuer  string `json:"issuer"`
		JWKSURI string `json:"jwks_uri"`
	}
	switch {
	case json.Unmarshal(body, &discovery) != nil || !isHTTPS(discovery.JWKSURI):
		return "", fmt.Errorf("%s gives no https:// jwks_uri", url)
	case discovery.Issuer != s.issuer:
		return "", fmt.Errorf("%s is about issuer %.100q", url, discovery.Issuer)
	}
	return discovery.JWKSURI, nil
}
