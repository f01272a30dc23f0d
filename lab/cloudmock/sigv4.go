package cloudmock

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var authorizationPattern = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=(\w+)/(\d{8})/([a-z0-9-]+)/(sts|ec2|ecs|iam)/aws4_request, SignedHeaders=([a-z0-9;-]+), Signature=([0-9a-f]{64})$`)

// principal is a set of AWS credentials and whom they speak for.
type principal struct {
	key, secret, token      string
	partition, account, who string
	expires                 time.Time
}

func (c *Clouds) grant(partition, account, who string, temporary bool) principal {
	p := principal{key: "MOCK" + rand.Text(), secret: rand.Text(), partition: partition, account: account, who: who}
	if temporary {
		p.token, p.expires = rand.Text()+"+/==", time.Now().Add(6*time.Hour)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.principals[p.key] = p
	return p
}

// signedRequest is what an Authorization header claims.
type signedRequest struct{ key, day, region, service, headers, signature string }

func parseAuthorization(r *http.Request) (signedRequest, bool) {
	m := authorizationPattern.FindStringSubmatch(r.Header.Get("Authorization"))
	if m == nil {
		return signedRequest{}, false
	}
	return signedRequest{m[1], m[2], m[3], m[4], m[5], m[6]}, true
}

// authenticate checks a Signature Version 4 request, and returns its signer or AWS's error code.
func (c *Clouds) authenticate(r *http.Request, s signedRequest, body []byte) (p principal, code string) {
	c.mu.Lock()
	p, known := c.principals[s.key]
	c.mu.Unlock()
	stamp := r.Header.Get("X-Amz-Date")
	date, err := time.Parse("20060102T150405Z", stamp)
	switch {
	case !known || p.token != r.Header.Get("X-Amz-Security-Token") || p.partition != partitionOf(s.region).name:
		return p, "InvalidClientTokenId"
	case !p.expires.IsZero() && time.Now().After(p.expires):
		return p, "ExpiredToken"
	case err != nil || !strings.HasPrefix(stamp, s.day) || time.Since(date).Abs() > 15*time.Minute || !strings.Contains(s.headers, "host"):
		return p, "SignatureDoesNotMatch"
	}

	var headers strings.Builder
	for name := range strings.SplitSeq(s.headers, ";") {
		value := strings.Join(r.Header.Values(name), ",")
		switch name {
		case "host":
			value = r.Host
		case "content-length":
			value = strconv.Itoa(len(body))
		}
		fmt.Fprintf(&headers, "%s:%s\n", name, strings.Join(strings.Fields(value), " "))
	}
	canonical := fmt.Sprintf("%s\n/\n%s\n%s\n%s\n%x", r.Method, r.URL.RawQuery, &headers, s.headers, sha256.Sum256(body))
	scope := []string{s.day, s.region, s.service, "aws4_request"}
	key := []byte("AWS4" + p.secret)
	for _, text := range append(scope, fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", stamp, strings.Join(scope, "/"), sha256.Sum256([]byte(canonical)))) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(text))
		key = mac.Sum(nil)
	}
	if hex.EncodeToString(key) != s.signature {
		return p, "SignatureDoesNotMatch"
	}
	return p, ""
}
