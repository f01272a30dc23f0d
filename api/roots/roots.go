// Package roots reads the PEM bundles that the protocol carries.
package roots

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
)

// Parse returns a bundle's certificates, of which there is at least one.
func Parse(bundle []byte) ([]*x509.Certificate, error) {
	var certificates []*x509.Certificate
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			return nil, fmt.Errorf("it holds a %s, where only certificates belong", block.Type)
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("certificate %d is damaged: %w", len(certificates)+1, err)
		}
		certificates = append(certificates, certificate)
	}
	if len(certificates) == 0 {
		return nil, errors.New("it holds no PEM certificate")
	}
	return certificates, nil
}

// Pool returns certificates as a pool.
func Pool(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool
}

// Fingerprints returns the SHA-256 of each certificate of a bundle, in hex, or
// nothing if the bundle cannot be read.
func Fingerprints(bundle []byte) []string {
	certificates, _ := Parse(bundle)
	var fingerprints []string
	for _, certificate := range certificates {
		sum := sha256.Sum256(certificate.Raw)
		fingerprints = append(fingerprints, hex.EncodeToString(sum[:]))
	}
	return fingerprints
}
