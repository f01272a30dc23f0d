package attest_test

import (
	"crypto/x509"
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"mesh.internal/onboarding/api/callerid"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/lab/vectors"
	"mesh.internal/onboarding/plane/attest"
)

func recorded(t testing.TB, name string) string {
	t.Helper()
	text, err := os.ReadFile(vectors.Path(t, name))
	programs.Check(t, err)
	return string(text)
}

func certificates(t testing.TB, text string) []*x509.Certificate {
	t.Helper()
	parsed, err := attest.ParseCertificates([]byte(text))
	programs.Check(t, err)
	return parsed
}

func TestRecordedAWSDocuments(t *testing.T) {
	text := recorded(t, "aws-us-east-2.rsa2048")
	var extracted attest.AWSDocument
	programs.Check(t, json.Unmarshal([]byte(recorded(t, "aws-us-east-2.document.json")), &extracted))
	got, err := attest.InspectAWS(text, nil)
	if err != nil || got != extracted || got.AccountID != "437526006925" || got.InstanceID != "i-075f088c72ad3271c" ||
		got.AvailabilityZone != "us-east-2b" || got.ImageID != "ami-079638aae7046bdd2" || got.PendingTime.Format(time.RFC3339) != "2018-10-05T20:10:43Z" {
		t.Errorf("got %+v, %v", got, err)
	}
	another, err := attest.AWSCertificates("us-east-1")
	programs.Check(t, err)
	_, err = attest.InspectAWS(text, another)
	expectRefusal(t, err, forged, "signer is not found")
	_, err = attest.InspectAWS(edit(t, text, "us-east-2b", "us-east-2c"), nil)
	expectRefusal(t, err, forged, "signed digest")
	_, err = attest.InspectAWS(recorded(t, "aws-us-east-2.pkcs7-dsa"), nil)
	expectRefusal(t, err, forged, "signer is not found")
}

func TestTheBuiltInAWSCertificatesAreTheRecordedOnes(t *testing.T) {
	var regions map[string]string
	programs.Check(t, json.Unmarshal([]byte(recorded(t, "aws-iid-certs/rsa2048.json")), &regions))
	for region, text := range regions {
		if _, err := callerid.ParseRegion(region); err != nil {
			t.Error(err)
		}
		if builtIn, err := attest.AWSCertificates(region); err != nil {
			t.Errorf("%s has no built-in certificate", region)
		} else if !builtIn[0].Equal(certificates(t, text)[0]) {
			t.Errorf("the certificate of %s differs", region)
		}
	}
}

func recordedAzure(t testing.TB, name string) string {
	t.Helper()
	var reply struct{ Signature string }
	programs.Check(t, json.Unmarshal([]byte(recorded(t, name)), &reply))
	return reply.Signature
}

func TestRecordedAzureDocuments(t *testing.T) {
	text, at := recordedAzure(t, "azure-public-2026.attested.json"), time.Date(2026, 7, 28, 13, 24, 0, 0, time.UTC)
	trust := attest.AzureTrust{
		Roots:         certificates(t, recorded(t, "digicert-global-root-g2.pem")),
		Intermediates: certificates(t, recorded(t, "azure-public-2026.intermediates.pem")),
	}
	got, err := attest.InspectAzure(text, attest.AzurePublic, trust, at)
	want := attest.AzureDocument{
		VMID: "b1310a36-d400-46f6-82cb-6217df846586", SubscriptionID: "8a205152-b25a-417f-a676-80465535a6c9", Nonce: "20260728-192400",
		SKU: got.SKU, CreatedOn: at, ExpiresOn: at.Add(6 * time.Hour), Signer: []string{"eastus.metadata.azure.com", "metadata.azure.com"},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	_, err = attest.InspectAzure(text, attest.AzurePublic, attest.AzureTrust{Roots: trust.Roots}, at)
	expectRefusal(t, err, forged, "is not found")
	_, err = attest.InspectAzure(text, attest.AzurePublic, trust, time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC))
	expectRefusal(t, err, expired, "2026-11-11")
	_, err = attest.InspectAzure(text, attest.AzurePublic, trust, at.Add(7*time.Hour))
	expectRefusal(t, err, expired, "document expired")
	_, err = attest.InspectAzure(text, attest.AzureChina, trust, at)
	expectRefusal(t, err, forged, "not metadata.azure.cn")
	_, err = attest.InspectAzure(edit(t, text, want.VMID, strings.Replace(want.VMID, "b", "c", 1)), attest.AzurePublic, trust, at)
	expectRefusal(t, err, forged, "signature is bad")
	// The example in Azure's documentation has a good signature, by a certificate that signed itself.
	_, err = attest.InspectAzure(recordedAzure(t, "azure-docs-selfsigned.attested.json"), attest.AzurePublic, trust, time.Date(2018, 11, 21, 0, 0, 0, 0, time.UTC))
	expectRefusal(t, err, forged, "does not chain")
}
