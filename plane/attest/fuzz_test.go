package attest

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab/cloudmock"
)

// The mocks' keys differ in each process, so a target signs its input itself to
// get past the signature, and also tries it as it is.

func FuzzSignedDocument(f *testing.F) {
	clouds := cloudmock.ForTest(f)
	aws, azure := clouds.Launch(cloudmock.VM{Provider: cloudmock.AWS}).VM(), clouds.Launch(cloudmock.VM{Provider: cloudmock.Azure}).VM()
	for _, text := range []string{clouds.AWSSigner().Sign(aws.AWSDocument()), clouds.AzureSigner().Sign(azure.AzureDocument("1"))} {
		der, _ := base64.StdEncoding.DecodeString(text)
		f.Add(der)
		// AWS leaves lengths open.
		f.Add(append(append([]byte{0x30, 0x80}, der[4:]...), 0, 0))
	}
	f.Add([]byte(strings.Repeat("\x30\x80", 100)))
	trust := AzureTrust{Roots: []*x509.Certificate{clouds.AzureCA().Certificate}}
	f.Fuzz(func(t *testing.T, der []byte) {
		text := base64.StdEncoding.EncodeToString(der)
		if got, err := InspectAWS(text, []*x509.Certificate{clouds.AWSSigner().Certificate}); err == nil && got.InstanceID != aws.ID {
			t.Errorf("accepted %+v", got)
		}
		if got, err := InspectAzure(text, AzurePublic, trust, time.Now()); err == nil && got.VMID != azure.ID {
			t.Errorf("accepted %+v", got)
		}
	})
}

func FuzzToken(f *testing.F) {
	clouds := cloudmock.ForTest(f)
	key := clouds.IssuerKey()
	keys, _ := json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{key.Public()}})
	issuer := Issuer{Issuer: "https://issuer.test", ShortName: "a", JWKS: string(keys)}
	issuer.TokenFields.Attributes.JSONPath = ".a.b"
	attestor, err := New(f.Context(), Config{JWT: JWTConfig{Issuers: []Issuer{issuer}}, Transport: clouds})
	if err != nil {
		f.Fatal(err)
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil)
	if err != nil {
		f.Fatal(err)
	}
	google, _ := json.Marshal(clouds.Launch(cloudmock.VM{Provider: cloudmock.GCP}).VM().GCPClaims("plane"))
	f.Add(google)
	f.Add([]byte(`{"iss": "https://issuer.test", "aud": "plane", "sub": "s", "exp": 99999999999, "a": {"b": {"c": "d", "e": 1, "f": null}}}`))
	f.Add([]byte(clouds.Token("s", "plane", nil)))
	f.Fuzz(func(t *testing.T, input []byte) {
		verify := func(token string) (Attested, error) {
			host, err := attestor.Verify(t.Context(), "plane", onboardingv1.Digest{}, &onboardingv1.Evidence{Kind: &onboardingv1.Evidence_Jwt{Jwt: &onboardingv1.JWTEvidence{Token: token}}})
			if err != nil && (onboardingv1.RefusalOf(err) == nil || strings.ContainsAny(err.Error(), "\x1b\n")) {
				t.Errorf("%q is not a refusal fit for a log", err)
			}
			return host, err
		}
		if _, err := verify(string(input)); err == nil {
			t.Error("a token that the issuer never signed was accepted")
		}
		signed, err := signer.Sign(input)
		if err != nil {
			t.Fatal(err)
		}
		token, _ := signed.CompactSerialize()
		if host, err := verify(token); err == nil && (host.Identity.JWT.Issuer != issuer.Issuer || len(host.HostName("g")) > 253) {
			t.Errorf("accepted %+v", host.Identity.JWT)
		}
		if id, err := gcpIdentity(input); err == nil && strings.ContainsAny(id.ProjectID+id.Zone+id.GCE.Name+id.GCE.InstanceID, "/?#% ") {
			t.Errorf("accepted %+v", id)
		}
	})
}

func FuzzSTSReply(f *testing.F) {
	f.Add([]byte(`<GetCallerIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><GetCallerIdentityResult><Arn>a</Arn><Account>1</Account></GetCallerIdentityResult></GetCallerIdentityResponse>`))
	f.Add([]byte(`<ErrorResponse><Error><Code>Throttling</Code></Error></ErrorResponse>`))
	f.Fuzz(func(t *testing.T, body []byte) {
		if caller, err := parseSTSReply(http.StatusOK, "text/xml", body); err == nil && (len(caller.ARN) != 1 || caller.XMLName.Local != "GetCallerIdentityResponse") {
			t.Errorf("accepted %+v", caller)
		}
		if _, err := parseSTSReply(http.StatusForbidden, "text/xml", body); err == nil {
			t.Error("a refusal was read as a caller")
		}
	})
}
