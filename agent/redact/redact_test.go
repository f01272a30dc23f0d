package redact

import (
	"io"
	"strings"
	"testing"
)

func TestSecretsAreTakenOut(t *testing.T) {
	const secret, journal = "s3cr3tValue", "2026-01-01T10:00:00.000000+0000 vm pilot-agent[71]: "
	for name, text := range map[string]string{
		"a JWT":                 "sent eyJhbGciOiJSUzI1NiJ9." + secret + ".c2ln to istiod",
		"a join token":          "joined with oajt1_" + secret,
		"a key on one line":     `"inline_string": "-----BEGIN EC PRIVATE KEY-----\n` + secret + `\n-----END EC PRIVATE KEY-----"`,
		"a key on its own":      "-----BEGIN PRIVATE KEY-----\n" + secret + "\n-----END PRIVATE KEY-----",
		"a bearer token":        "Authorization: Bearer " + secret,
		"a proxy's password":    "dialling http://user:" + secret + "@proxy.example.com",
		"a field":               `  "DD_API_KEY": "` + secret + `",`,
		"a field in a string":   `"value": "{\"client_secret\": \"` + secret + `\"}"`,
		"a header in a log":     `'cookie', 'session=` + secret + `'`,
		"a query":               `"GET /a?access_token=` + secret + `&b=c HTTP/1.1" 200`,
		"a header in a dump":    "  \"key\": \"x-api-key\",\n  \"value\": \"" + secret + "\"",
		"a rule on a header":    "  \"name\": \"authorization\",\n  \"string_match\": {\n   \"exact\": \"" + secret + "\"",
		"a setting in YAML":     "proxyMetadata:\n  DB_PASSWORD: " + secret,
		"the same in a journal": journal + "proxyMetadata:\n" + journal + "  DB_PASSWORD: " + secret,
		"the same in JSON":      `{"msg":"proxyMetadata:\n  DD_API_KEY: ` + secret + `\nstatusPort: 15020"}`,
		"a key in a journal":    journal + "-----BEGIN PRIVATE KEY-----\n" + journal + secret + "\n" + journal + "-----END PRIVATE KEY-----",
		"a quoted variable":     `level=INFO password="two ` + secret + `"`,
		"a basic login":         "sent Authorization: Basic " + secret,
		"a value that is known": "it is known-" + secret,
	} {
		got := string(New("known-" + secret).Bytes([]byte(text + "\nthe next line\n")))
		if strings.Contains(got, secret) || !strings.Contains(got, Mark) || !strings.HasSuffix(got, "\nthe next line\n") {
			t.Errorf("%s became %q", name, got)
		}
	}
}

func TestWhatIsNoSecretStays(t *testing.T) {
	text := strings.Join([]string{
		`"@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret",`,
		`"key": "x-request-id",`, `"value": "true"`, "cannot read the token: permission denied", "spiffe://cluster.local/ns/shop/sa/ledger", "",
	}, "\n")
	if got := string(New("true").Bytes([]byte(text))); got != text {
		t.Errorf("it became %q", got)
	}
}

func TestLineOverTheLimitIsAnError(t *testing.T) {
	if err := New().Copy(io.Discard, strings.NewReader(strings.Repeat("x", maxLine+1))); err == nil || !strings.Contains(err.Error(), "16 MiB") {
		t.Errorf("the error is %v", err)
	}
}
