package attest_test

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab/cloudmock"
	"mesh.internal/onboarding/plane/attest"
)

// Each test here is a flaw that was published of another verifier.

// edit replaces bytes inside a base64 document.
func edit(t *testing.T, document, old, replacement string) string {
	t.Helper()
	der, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(document), ""))
	if err != nil || !bytes.Contains(der, []byte(old)) {
		t.Fatalf("the document does not hold %q: %v", old, err)
	}
	return base64.StdEncoding.EncodeToString(bytes.Replace(der, []byte(old), []byte(replacement), 1))
}

// SPIRE aws_iid, fixed in 1.14.6.
func TestTheDocumentThatIsReadIsTheOneThatIsVerified(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		// With STS out of the way, only the document stands between a host and another's name.
		w = w.with(func(c *attest.Config) { c.AWS.DocumentOnly = true })
		mine, other := w.launch(cloudmock.AWS), w.launch(cloudmock.AWS).VM()
		proof := w.proof(mine)
		genuine := string(proof.GetAws().GetDocument())
		decoded, _ := base64.StdEncoding.DecodeString(genuine)
		second, _ := base64.StdEncoding.DecodeString(w.Stranger().Sign(other.AWSDocument()))
		// This signer has the name and the serial number of AWS's, and brings its certificate along.
		twin := cloudmock.Signer{}.Issue(x509.Certificate{Subject: w.AWSSigner().Certificate.Subject, SerialNumber: w.AWSSigner().Certificate.SerialNumber}, w.Stranger().Key)
		for _, c := range []struct {
			document string
			reason   onboardingv1.Refusal_Reason
			want     string
		}{
			{edit(t, genuine, mine.VM().ID, other.ID), forged, "does not match the signed digest"},
			{base64.StdEncoding.EncodeToString(slices.Concat(decoded, second)), malformed, "not PKCS #7"},
			{twin.Sign(other.AWSDocument(), w.AWSSigner().Certificate), forged, "signature is bad"},
		} {
			proof.GetAws().Document = []byte(c.document)
			w.refusesUnasked(proof, c.reason, c.want)
		}
	})
}

// SPIRE azure_imds, fixed in 1.15.1, and Coder GHSA-6x44-w3xg-hqqf.
func TestOneCertificateHasTheChainTheNameAndTheSignature(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		vm, other := w.launch(cloudmock.Azure), w.launch(cloudmock.Azure)
		content, genuine := vm.VM().AzureDocument(digest().AzureNonce()), w.AzureSigner()
		leaf := func(issuer cloudmock.Signer, name string) cloudmock.Signer {
			return issuer.Issue(x509.Certificate{DNSNames: []string{name}, IssuingCertificateURL: genuine.Certificate.IssuingCertificateURL}, w.Stranger().Key)
		}
		w.refusesUnasked(azureProof(vm, leaf(w.Stranger(), "metadata.azure.com").Sign(content, genuine.Certificate, w.Stranger().Certificate)), forged, "does not chain")
		for _, name := range []string{"shop.example.com", "notmetadata.azure.com", "metadata.azure.com.example.com"} {
			w.refusesUnasked(azureProof(vm, leaf(w.AzureCA(), name).Sign(content, genuine.Certificate)), forged, "not Azure's metadata service")
		}
		w.refusesUnasked(azureProof(vm, cloudmock.Signer{Certificate: genuine.Certificate, Key: w.Stranger().Key}.Sign(content)), forged, "signature is bad")
		w.refusesUnasked(azureProof(other, edit(t, genuine.Sign(content), vm.VM().ID, other.VM().ID)), forged, "not as Azure signed it")
		w.accepts(azureProof(vm, genuine.Sign(content)))
	})
}

// watcher notes each URL before the mocks answer it in memory.
type watcher struct {
	next http.RoundTripper
	urls []string
}

func (w *watcher) RoundTrip(r *http.Request) (*http.Response, error) {
	w.urls = append(w.urls, r.URL.String())
	return w.next.RoundTrip(r)
}

// Coder and Teleport both restrict this.
func TestACertificateCannotChooseWhatIsFetched(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		seen, vm := &watcher{next: w.Clouds}, w.launch(cloudmock.Azure)
		w = w.with(func(c *attest.Config) { c.Transport = seen })
		naming := func(url string) *onboardingv1.Evidence {
			leaf := w.Stranger().Issue(x509.Certificate{DNSNames: []string{"metadata.azure.com"}, IssuingCertificateURL: []string{url}}, w.Stranger().Key)
			return azureProof(vm, leaf.Sign(vm.VM().AzureDocument(digest().AzureNonce())))
		}
		for _, url := range []string{
			"http://internal.test/pkiops/certs/a.crt", "http://www.microsoft.com.test/pkiops/certs/a.crt", "http://www.microsoft.com@internal.test/pkiops/certs/a.crt",
			"http://www.microsoft.com/pkiops/certs/../../a.crt", "http://www.microsoft.com/pkiops/certs/a.crt?next=b",
			"http://cacerts.digicert.cn.test/a.crt", "http://cacerts.digicert.com/b/a.crt", "http://cacerts.digicert.com:81/a.crt",
		} {
			w.refusesUnasked(naming(url), forged, "does not chain")
		}
		if len(seen.urls) > 0 {
			t.Errorf("the plane fetched %q", seen.urls)
		}

		w.Inject(cloudmock.Certificates, func(reply http.ResponseWriter, r *http.Request) bool {
			http.Redirect(reply, r, "https://internal.test/", http.StatusFound)
			return true
		})
		w.refusesUnasked(naming("http://www.microsoft.com/pkiops/certs/moved.crt"), unavailable, "302")
		// What is fetched is never a root, and only so much is fetched.
		w.Inject(cloudmock.Certificates, cloudmock.Status(http.StatusOK, string(w.Stranger().Certificate.Raw)))
		w.refusesUnasked(naming("http://www.microsoft.com/pkiops/certs/stranger.crt"), forged, "does not chain")
		for i := range 30 {
			_, _ = w.join(naming(fmt.Sprintf("http://www.microsoft.com/pkiops/certs/%d.crt", i)))
		}
		if len(seen.urls) > 16 || slices.Contains(seen.urls, "https://internal.test/") {
			t.Errorf("the plane fetched %q", seen.urls)
		}
	})
}

// Vault CVE-2020-16250.
func TestSTSGetsThePlanesOwnRequestAndIsReadStrictly(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		vm := w.launch(cloudmock.AWS)
		caller := fmt.Sprintf(`<GetCallerIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><GetCallerIdentityResult>`+
			`<Arn>arn:aws:sts::%s:assumed-role/aws:ec2-instance/%s</Arn><Account>%[1]s</Account></GetCallerIdentityResult></GetCallerIdentityResponse>`, cloudmock.Account, vm.VM().ID)
		answer := func(contentType, body string) {
			w.Inject(cloudmock.STS, func(reply http.ResponseWriter, r *http.Request) bool {
				if sent, _ := io.ReadAll(r.Body); r.URL.String() != "https://sts.us-east-1.amazonaws.com/" || string(sent) != "Action=GetCallerIdentity&Version=2011-06-15" {
					t.Errorf("the plane sent %s to %s", sent, r.URL)
				}
				reply.Header().Set("Content-Type", contentType)
				return cloudmock.Status(http.StatusOK, body)(reply, r)
			})
		}
		for _, body := range []string{
			`{"SubjectFromWebIdentityToken": "` + caller + `"}`, "<AssumeRoleWithWebIdentityResponse>" + caller + "</AssumeRoleWithWebIdentityResponse>",
			caller + caller, strings.Replace(caller, "<Account>", "<Arn>other</Arn><Account>", 1), "",
		} {
			answer("text/xml", body)
			w.refusesUnasked(w.proof(vm), unavailable, "not a GetCallerIdentity response")
		}
		answer("application/json", caller)
		w.refusesUnasked(w.proof(vm), unavailable, "not a GetCallerIdentity response")
		// Whoever assumes an ordinary role chooses the session's name.
		answer("text/xml", strings.Replace(caller, "aws:ec2-instance", "books", 1))
		w.refusesUnasked(w.proof(vm), forged, "not signed by instance")
		answer("text/xml", caller)
		w.accepts(w.proof(vm))
	})
}

// aws-iam-authenticator CVE-2022-2385.
func TestNoFieldOfAProofAddsToTheSTSRequest(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		vm := w.launch(cloudmock.AWS)
		for _, more := range []string{", Credential=OTHER", "&X-Amz-Credential=OTHER", "\r\nHost: internal.test"} {
			for i := range 4 {
				proof := w.proof(vm)
				e := proof.GetAws()
				*[]*string{&e.AccessKeyId, &e.SessionToken, &e.AmzDate, &e.Signature}[i] += more
				w.refusesUnasked(proof, malformed, "well-formed")
			}
		}
		if w.Calls(cloudmock.STS) > 0 {
			t.Error("STS was asked")
		}
	})
}

// Vault CVE-2020-16251.
func TestAServiceAccountCannotVouchForAnInstance(t *testing.T) {
	inWorld(t, "", func(_ *testing.T, w *world) {
		vm := w.launch(cloudmock.GCP).VM()
		claims := vm.GCPClaims(digest().GCPAudience(planeName))
		for _, id := range []string{"its-own", w.GoogleKey().KeyID} {
			w.refusesUnasked(gcpProof(cloudmock.SignJWT(jose.JSONWebKey{Key: w.Stranger().Key, KeyID: id, Algorithm: "RS256"}, claims)), forged, "not signed by a key of")
		}
		claims["iss"] = vm.ServiceAccount()
		w.refusesUnasked(gcpProof(cloudmock.SignJWT(w.GoogleKey(), claims)), forged, "issued by")
	})
}

// Vault CVE-2025-11621.
func TestNothingIsCachedAcrossAccounts(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		for _, account := range []string{cloudmock.Account, cloudmock.RoleAccount} {
			vm := w.Launch(cloudmock.VM{Provider: cloudmock.AWS, Account: account, ID: "i-0123456789abcdef0", Role: "books", Tags: map[string]string{"in": account}})
			if facts := w.accepts(w.proof(vm)).Cloud.AWS; facts.Tags["in"] != account || !strings.Contains(facts.RoleARN, account) {
				t.Errorf("the instance of %s has %+v", account, facts)
			}
		}
	})
}

// Vault CVE-2025-3879.
func TestTheVMThatIsLookedUpIsTheOneThatSigned(t *testing.T) {
	inWorld(t, "azure", func(_ *testing.T, w *world) {
		mine, other := w.launch(cloudmock.Azure), w.launch(cloudmock.Azure)
		w.accepts(w.proof(other))
		document := w.proof(mine).GetAzure().GetDocument()
		w.refuses(azureProof(other, document), forged, "not the one that signed")
		for _, hint := range []string{
			"", mine.VM().ResourceID() + "/../" + other.VM().Name, mine.VM().ResourceID() + "?a=b",
			strings.Replace(mine.VM().ResourceID(), cloudmock.Subscription, cloudmock.ChinaSubscription, 1),
		} {
			proof := azureProof(mine, document)
			proof.GetAzure().ResourceId = hint
			w.refusesUnasked(proof, malformed, "resource id")
		}
		// A bad hint leaves nothing behind that keeps the real host out.
		w.accepts(azureProof(mine, document))
	})
	inWorld(t, "gcp", func(_ *testing.T, w *world) {
		deleted := w.Launch(cloudmock.VM{Provider: cloudmock.GCP, Name: "ledger"})
		w.Launch(cloudmock.VM{Provider: cloudmock.GCP, Name: "ledger"})
		deleted.Update(func(vm *cloudmock.VM) { vm.Deleted = true })
		w.refuses(w.proof(deleted), unavailable, "404")
	})
}

// SPIRE CVE-2021-27099.
func TestOddInstanceDataNamesNoOtherHost(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		for _, vm := range []cloudmock.VM{
			{Provider: cloudmock.AWS, ID: "i-0123456789/../i-0abcdef012"}, {Provider: cloudmock.GCP, Name: "../vm-1"},
			{Provider: cloudmock.GCP, ID: "007"}, {Provider: cloudmock.Azure, ID: "../02aab8a4"},
		} {
			w.refusesUnasked(w.proof(w.Launch(vm)), malformed, "")
		}
		keys, names := map[string]bool{}, map[string]bool{}
		for _, subject := range []string{"a", "A", "a ", "a/", "b/../a", "a.", strings.Repeat("a", 254), strings.Repeat("a", 255)} {
			host := w.accepts(jwtProof(w.Token(subject, planeName, nil)))
			if keys[host.InstanceKey()] || names[host.HostName("g")] || len(host.HostName("g")) > 253 {
				t.Errorf("%q has the key %s and the name %s", subject, host.InstanceKey(), host.HostName("g"))
			}
			keys[host.InstanceKey()], names[host.HostName("g")] = true, true
		}
	})
}

// SPIRE x509pop, fixed in 1.14.2.
func TestChainsAndKeysAreBounded(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		vm := w.launch(cloudmock.Azure)
		content, ca := vm.VM().AzureDocument(digest().AzureNonce()), w.AzureCA()
		w.accepts(azureProof(vm, w.AzureSigner().Sign(content, slices.Repeat([]*x509.Certificate{ca.Certificate}, 4)...)))
		w.refusesUnasked(azureProof(vm, w.AzureSigner().Sign(content, slices.Repeat([]*x509.Certificate{ca.Certificate}, 5)...)), tooLarge, "6 certificates")

		huge := &rsa.PublicKey{N: new(big.Int).SetBit(big.NewInt(1), 16383, 1), E: 65537}
		der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{Subject: pkix.Name{CommonName: "huge"}}, ca.Certificate, huge, ca.Key)
		if err != nil {
			t.Fatal(err)
		}
		w.refusesUnasked(azureProof(vm, w.AzureSigner().Sign(content, &x509.Certificate{Raw: der})), tooLarge, "16384 bits")
	})
}
