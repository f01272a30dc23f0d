package cloudmock

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/smallstep/pkcs7"
)

const intermediatePath, chinaIntermediatePath = "/pkiops/certs/Mock%20TLS%20CA%2001.crt", "/MockBasicRSACNCAG2.crt"

// Signer is a certificate and its key.
type Signer struct {
	Certificate *x509.Certificate
	Key         *rsa.PrivateKey
}

// pki is the clouds' keys.
type pki struct {
	aws, azureRoot, azureCA, chinaCA, stranger Signer
	azure                                      map[string]Signer
	google, planeAccount                       *rsa.PrivateKey
}

// RSA keys are slow to make and never change, so one process makes them once.
var sharedPKI = sync.OnceValue(func() *pki {
	key := func() *rsa.PrivateKey { return must(rsa.GenerateKey(rand.Reader, 2048)) }
	named := func(name string, ca bool) x509.Certificate {
		return x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: ca, BasicConstraintsValid: ca}
	}
	p := &pki{google: key(), planeAccount: key(), azure: map[string]Signer{}}
	p.aws = Signer{}.Issue(named("Mock Amazon Web Services", false), key())
	p.stranger = Signer{}.Issue(named("Stranger", true), key())
	p.azureRoot = Signer{}.Issue(named("Mock Root", true), key())
	p.azureCA = p.azureRoot.Issue(named("Mock TLS CA 01", true), key())
	p.chinaCA = p.azureRoot.Issue(named("Mock Basic RSA CN CA G2", true), p.azureCA.Key)
	leafKey := key()
	for _, domain := range []string{"metadata.azure.com", "metadata.azure.us", "metadata.azure.cn"} {
		leaf, issuer := named(domain, false), p.azureCA
		leaf.DNSNames = []string{"region." + domain}
		leaf.IssuingCertificateURL = []string{"http://www.microsoft.com" + intermediatePath, "http://caissuers.microsoft.com" + intermediatePath}
		if domain == "metadata.azure.cn" {
			issuer, leaf.IssuingCertificateURL = p.chinaCA, []string{"http://cacerts.digicert.cn" + chinaIntermediatePath}
		}
		p.azure[domain] = issuer.Issue(leaf, leafKey)
	}
	return p
})

// Stranger is a CA that no cloud knows.
func (c *Clouds) Stranger() Signer { return c.pki.stranger }

// AWSSigner signs EC2's identity documents.
func (c *Clouds) AWSSigner() Signer { return c.pki.aws }

// AzureSigner signs the attested data of Azure's public cloud.
func (c *Clouds) AzureSigner() Signer { return c.pki.azure["metadata.azure.com"] }

// AzureCA issues the certificates of Azure's signers.
func (c *Clouds) AzureCA() Signer { return c.pki.azureCA }

// Issue certifies a key. The zero Signer makes a self-signed certificate.
func (s Signer) Issue(template x509.Certificate, key *rsa.PrivateKey) Signer {
	// The clock in a synctest bubble starts in 2000.
	template.NotBefore, template.NotAfter = time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC), time.Date(2199, 1, 1, 0, 0, 0, 0, time.UTC)
	if s.Certificate == nil {
		s = Signer{&template, key}
	}
	return Signer{must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, &template, s.Certificate, key.Public(), s.Key)))), key}
}

// Sign returns base64 PKCS #7 signed data that carries the signer's certificate and any others.
func (s Signer) Sign(content string, others ...*x509.Certificate) string {
	data := must(pkcs7.NewSignedData([]byte(content)))
	data.SetDigestAlgorithm(pkcs7.OIDDigestAlgorithmSHA256)
	for _, other := range others {
		data.AddCertificate(other)
	}
	if err := data.AddSigner(s.Certificate, s.Key, pkcs7.SignerInfoConfig{}); err != nil {
		panic(err)
	}
	return base64.StdEncoding.EncodeToString(must(data.Finish()))
}

// SignJWT returns a JWT of the claims.
func SignJWT(key jose.JSONWebKey, claims map[string]any) string {
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key}, nil))
	return must(must(signer.Sign([]byte(toJSON(claims)))).CompactSerialize())
}
