package attest

import (
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"mesh.internal/onboarding/lab/programs"
)

// chainOf returns a signer's certificate, its issuers and a root, which last for these times.
func chainOf(t *testing.T, lifetimes ...time.Duration) []*x509.Certificate {
	public, private, _ := ed25519.GenerateKey(nil)
	chain := make([]*x509.Certificate, len(lifetimes))
	var issuer *x509.Certificate
	for n := len(chain) - 1; n >= 0; n-- {
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: fmt.Sprint("level ", n)}, NotAfter: time.Now().Add(lifetimes[n]), IsCA: true, BasicConstraintsValid: true,
		}
		der, err := x509.CreateCertificate(rand.Reader, template, cmp.Or(issuer, template), public, private)
		programs.Check(t, err)
		chain[n], err = x509.ParseCertificate(der)
		programs.Check(t, err)
		issuer = chain[n]
	}
	return chain
}

func TestAzuresIntermediateIsKeptOnlyWhileItsChainIsValid(t *testing.T) {
	const short, long = time.Hour, 10 * time.Hour
	for name, c := range map[string]struct {
		lifetimes []time.Duration
		stays     bool
	}{
		"the signer expires":                {[]time.Duration{short, long, long, long}, true},
		"the intermediate expires":          {[]time.Duration{long, short, long, long}, false},
		"a cross-signed copy above expires": {[]time.Duration{long, long, short, long}, false},
		"the root expires":                  {[]time.Duration{long, long, long, short}, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				issuers, chain := newAzureIssuers(nil, ""), chainOf(t, c.lifetimes...)
				issuers.keep(chain)
				if issuers.kept(chain[0]) != chain[1] {
					t.Fatal("the intermediate was not kept")
				}
				time.Sleep(2 * short)
				if stays := issuers.kept(chain[0]) != nil; stays != c.stays {
					t.Errorf("that it is still kept is %t", stays)
				}
			})
		})
	}
}
