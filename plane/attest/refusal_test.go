package attest_test

import (
	"strings"
	"testing"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab/cloudmock"
	"mesh.internal/onboarding/plane/attest"
)

func TestEachBadProofHasItsOwnReasonAndCostsNoAPICall(t *testing.T) {
	for provider, stranger := range map[cloudmock.Provider]string{
		cloudmock.AWS: "999988887777", cloudmock.GCP: "someone-else", cloudmock.Azure: "99999999-1bf0-4dda-aec3-111122223333",
	} {
		inWorld(t, string(provider), func(_ *testing.T, w *world) {
			vm := w.launch(provider)
			w.refusesUnasked(w.proofFor(vm, planeName, digestOf("an earlier connection")), replayed, "connection")
			w.refusesUnasked(w.proofFor(vm, planeName, onboardingv1.NewDigest(planeName, []byte("this connection"), []byte("another key"))), replayed, "connection")
			w.refusesUnasked(w.proof(w.Launch(cloudmock.VM{Provider: provider, Account: stranger})), untrusted, stranger)

			proof := w.proof(vm)
			w.with(func(c *attest.Config) { c.AWS.Accounts, c.GCP.Projects, c.Azure.Subscriptions = nil, nil, nil }).refusesUnasked(proof, untrusted, "does not trust")
			w.accepts(proof)
			time.Sleep(2 * time.Hour)
			w.refusesUnasked(proof, expired, "")
		})
	}

	inWorld(t, "aws details", func(t *testing.T, w *world) {
		vm := w.launch(cloudmock.AWS)
		changed := func(change func(*onboardingv1.AWSEvidence)) *onboardingv1.Evidence {
			proof := w.proof(vm)
			change(proof.GetAws())
			return proof
		}
		w.refusesUnasked(changed(func(e *onboardingv1.AWSEvidence) { e.Document = []byte(w.Stranger().Sign(vm.VM().AWSDocument())) }), forged, "signed by AWS")
		w.refusesUnasked(changed(func(e *onboardingv1.AWSEvidence) { e.Document = []byte(vm.VM().AWSDocument()) }), malformed, "base64")
		w.refusesUnasked(changed(func(e *onboardingv1.AWSEvidence) { e.Document = make([]byte, 1<<20) }), tooLarge, "limit")
		w.refusesUnasked(changed(func(e *onboardingv1.AWSEvidence) { e.Signature = "" }), malformed, "signature")
		w.refusesUnasked(changed(func(e *onboardingv1.AWSEvidence) { e.AmzDate = "20300101T000000Z" }), skewed, "ahead")
		// An account's number is trusted in one partition only.
		w.refusesUnasked(w.proof(w.Launch(cloudmock.VM{Provider: cloudmock.AWS, Region: "cn-north-1"})), untrusted, "aws-cn")
		if w.Calls(cloudmock.STS) > 0 {
			t.Error("STS was asked about a proof that the plane could refuse by itself")
		}
		w.refusesUnasked(changed(func(e *onboardingv1.AWSEvidence) { e.AccessKeyId = strings.Repeat("A", 20) }), forged, "does not know")
		w.refusesUnasked(changed(func(e *onboardingv1.AWSEvidence) {
			e.Document = w.proof(w.launch(cloudmock.AWS)).GetAws().GetDocument()
		}), forged, "not signed by instance")
	})

	inWorld(t, "gcp details", func(_ *testing.T, w *world) {
		vm := w.launch(cloudmock.GCP)
		changed := func(claim string, value any) *onboardingv1.Evidence {
			claims := vm.VM().GCPClaims(digest().GCPAudience(planeName))
			claims[claim] = value
			return gcpProof(cloudmock.SignJWT(w.GoogleKey(), claims))
		}
		w.refusesUnasked(w.proofFor(vm, "other.test", digest()), audience, "other.test")
		w.refusesUnasked(changed("google", nil), malformed, "no Compute Engine instance")
		w.refusesUnasked(changed("iat", time.Now().Add(time.Hour).Unix()), skewed, "not valid until")
		w.refusesUnasked(changed("padding", strings.Repeat("x", 1<<20)), tooLarge, "limit")
		w.refusesUnasked(gcpProof("<html>"), malformed, "not a JWT")
	})

	inWorld(t, "azure details", func(_ *testing.T, w *world) {
		vm := w.launch(cloudmock.Azure)
		content := vm.VM().AzureDocument(digest().AzureNonce())
		w.refusesUnasked(azureProof(vm, strings.Repeat("A", 1<<20)), tooLarge, "limit")
		w.refusesUnasked(azureProof(vm, "AAAA"), malformed, "PKCS #7")
		w.refusesUnasked(azureProof(vm, w.AzureSigner().Sign("{}")), malformed, "vmId")
		w.refusesUnasked(azureProof(vm, w.AzureSigner().Sign(strings.ReplaceAll(content, "01/01/00", "01/02/00"))), skewed, "not made until")
		// A signer speaks for its own cloud only.
		china := w.Launch(cloudmock.VM{Provider: cloudmock.Azure, Account: cloudmock.ChinaSubscription})
		w.refusesUnasked(azureProof(china, w.AzureSigner().Sign(china.VM().AzureDocument(digest().AzureNonce()))), untrusted, "metadata.azure.com")
	})

	inWorld(t, "no proof", func(_ *testing.T, w *world) { w.refusesUnasked(nil, malformed, "no proof") })
}
