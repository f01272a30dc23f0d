package attest

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"
)

const azureTimeLayout = "01/02/06 15:04:05 -0700"

// AzureDocument is the content of Azure's attested data.
type AzureDocument struct {
	VMID           string    `json:"vmId"`
	SubscriptionID string    `json:"subscriptionId"`
	Nonce          string    `json:"nonce"`
	SKU            string    `json:"sku"`
	CreatedOn      time.Time `json:"createdOn"`
	ExpiresOn      time.Time `json:"expiresOn"`
	// Signer holds the DNS names in the signer's certificate.
	Signer []string `json:"signer"`
}

// AzureTrust is what the signer of an Azure document must chain to.
type AzureTrust struct {
	// Roots are the system's if empty.
	Roots         []*x509.Certificate
	Intermediates []*x509.Certificate
}

// azureEnvelope is a document with a good signature from a signer who may be anyone.
type azureEnvelope struct {
	document AzureDocument
	signer   *x509.Certificate
	carried  []*x509.Certificate
}

// InspectAzure verifies attested data offline, as of a given time.
func InspectAzure(text string, cloud AzureCloud, trust AzureTrust, at time.Time) (AzureDocument, error) {
	e, err := parseAzureEnvelope(text)
	if err != nil {
		return AzureDocument{}, err
	}
	if _, err := trust.verifyChain(e, at, func(*x509.Certificate) (*x509.Certificate, error) { return nil, nil }); err != nil {
		return AzureDocument{}, err
	}
	if !e.signedIn(cloud) {
		return AzureDocument{}, forged("the document's signer is %.200q, not %s", strings.Join(e.document.Signer, ", "), cloud.names().signer)
	}
	if err := e.document.check(at); err != nil {
		return AzureDocument{}, err
	}
	return e.document, nil
}

func parseAzureEnvelope(text string) (azureEnvelope, error) {
	envelope, err := parseEnvelope(text)
	if err != nil {
		return azureEnvelope{}, err
	}
	signer := envelope.GetOnlySigner()
	if signer == nil {
		return azureEnvelope{}, malformed("the document does not carry its signer's certificate")
	}
	if err := verifySignature(envelope, signer); err != nil {
		return azureEnvelope{}, forged("the document is not as Azure signed it: %v", err)
	}
	var content struct {
		VMID, SubscriptionID, Nonce, SKU string
		TimeStamp                        struct{ CreatedOn, ExpiresOn string }
	}
	if json.Unmarshal(envelope.Content, &content) != nil {
		return azureEnvelope{}, malformed("the signed content is not Azure's attested data")
	}
	// A time that does not parse is zero, which check refuses.
	created, _ := time.Parse(azureTimeLayout, content.TimeStamp.CreatedOn)
	expires, _ := time.Parse(azureTimeLayout, content.TimeStamp.ExpiresOn)
	return azureEnvelope{signer: signer, carried: envelope.Certificates, document: AzureDocument{
		VMID: strings.ToLower(content.VMID), SubscriptionID: strings.ToLower(content.SubscriptionID),
		Nonce: content.Nonce, SKU: content.SKU, CreatedOn: created.UTC(), ExpiresOn: expires.UTC(), Signer: signer.DNSNames,
	}}, nil
}

func (e azureEnvelope) signedIn(cloud AzureCloud) bool {
	domain := cloud.names().signer
	return slices.ContainsFunc(e.signer.DNSNames, func(name string) bool { return strings.HasSuffix("."+strings.ToLower(name), "."+domain) })
}

func (d AzureDocument) check(now time.Time) error {
	switch {
	case !guidPattern.MatchString(d.VMID) || !guidPattern.MatchString(d.SubscriptionID) || d.CreatedOn.IsZero() || d.ExpiresOn.IsZero():
		return malformed("the document lacks a vmId, a subscriptionId or its times")
	case d.CreatedOn.After(now.Add(leeway)):
		return premature("the document was not made until %s", d.CreatedOn.Format(time.RFC3339))
	case now.After(d.ExpiresOn):
		return expired("the document expired at %s", d.ExpiresOn.Format(time.RFC3339))
	}
	return nil
}

// verifyChain returns a chain from the very certificate whose signature was
// checked. What issuerOf supplies is only ever an intermediate.
func (t AzureTrust) verifyChain(e azureEnvelope, now time.Time, issuerOf func(*x509.Certificate) (*x509.Certificate, error)) ([]*x509.Certificate, error) {
	options := x509.VerifyOptions{Intermediates: x509.NewCertPool(), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
	if len(t.Roots) > 0 {
		options.Roots = x509.NewCertPool()
	}
	for _, root := range t.Roots {
		options.Roots.AddCert(root)
	}
	for _, intermediate := range slices.Concat(t.Intermediates, e.carried) {
		options.Intermediates.AddCert(intermediate)
	}
	for top, fetched := e.signer, 0; ; fetched++ {
		chains, err := e.signer.Verify(options)
		if err == nil {
			return chains[0], nil
		}
		if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
			return nil, expired("a certificate of the document's signer has expired or is not yet valid: %s", invalid.Detail)
		}
		if fetched < maxIntermediates {
			if top, err = issuerOf(top); err != nil {
				return nil, err
			}
		}
		if top == nil || fetched == maxIntermediates {
			return nil, forged("the document's signer does not chain to a trusted root: its issuer %.100q, or one above that, is not found",
				e.signer.Issuer.CommonName)
		}
		options.Intermediates.AddCert(top)
	}
}
