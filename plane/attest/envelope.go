package attest

import (
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/smallstep/pkcs7"
)

const (
	maxIntermediates = 4
	maxKeyBits       = 8192
	maxNesting       = 24
)

// ParseCertificates reads one or more PEM certificates.
func ParseCertificates(text []byte) ([]*x509.Certificate, error) {
	var certificates []*x509.Certificate
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("PEM block %d is not a certificate: %w", len(certificates)+1, err)
		}
		certificates = append(certificates, certificate)
	}
	if len(certificates) == 0 {
		return nil, errors.New("it holds no PEM certificate")
	}
	return certificates, nil
}

// parseEnvelope reads base64 PKCS #7 signed data that has one signer. It verifies nothing.
func parseEnvelope(text string) (*pkcs7.PKCS7, error) {
	if len(text) > maxEvidence {
		return nil, tooLarge("the document has %d bytes, and the limit is %d", len(text), maxEvidence)
	}
	ber, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(text), ""))
	if err != nil {
		return nil, malformed("the document is not base64")
	}
	if rest, ok := skipBER(ber, 0); !ok || len(rest) > 0 {
		return nil, malformed("the document is not PKCS #7")
	}
	envelope, err := pkcs7.Parse(ber)
	if err != nil || envelope == nil {
		return nil, malformed("the document is not PKCS #7")
	}
	if len(envelope.Signers) != 1 {
		return nil, malformed("the document has %d signers, not one", len(envelope.Signers))
	}
	if len(envelope.Certificates) > 1+maxIntermediates {
		return nil, tooLarge("the document carries %d certificates, and the limit is %d", len(envelope.Certificates), 1+maxIntermediates)
	}
	for _, certificate := range envelope.Certificates {
		if key, ok := certificate.PublicKey.(*rsa.PublicKey); ok && key.N.BitLen() > maxKeyBits {
			return nil, tooLarge("the document carries a key of %d bits, and the limit is %d", key.N.BitLen(), maxKeyBits)
		}
	}
	return envelope, nil
}

// skipBER returns what follows the first BER element, if that is well nested.
// The PKCS #7 library lets an element run past the end of its parent and then
// reads those bytes again, which takes exponential time on a crafted document.
func skipBER(data []byte, depth int) (rest []byte, ok bool) {
	const constructed, longTag, longLength = 0x20, 0x1f, 0x80
	if len(data) < 2 || depth > maxNesting || data[0]&longTag == longTag {
		return nil, false
	}
	nested, length, rest := data[0]&constructed != 0, int(data[1]), data[2:]
	if length == longLength { // The content runs to two zero bytes.
		ok = nested
		for ok {
			rest, ok = skipBER(rest, depth+1)
			if len(rest) >= 2 && rest[0] == 0 && rest[1] == 0 {
				return rest[2:], ok
			}
		}
		return nil, false
	}
	if size := length - longLength; size > 0 {
		if size > 2 || size > len(rest) {
			return nil, false
		}
		length = 0
		for _, b := range rest[:size] {
			length = length<<8 | int(b)
		}
		rest = rest[size:]
	}
	if length > len(rest) {
		return nil, false
	}
	for content := rest[:length]; nested && len(content) > 0; {
		content, ok = skipBER(content, depth+1)
		if !ok {
			return nil, false
		}
	}
	return rest[length:], true
}

// verifySignature checks the envelope's signature against one certificate, and
// against none that the envelope brought along.
func verifySignature(envelope *pkcs7.PKCS7, signer *x509.Certificate) error {
	pinned := *envelope
	pinned.Certificates = []*x509.Certificate{signer}
	if pinned.GetOnlySigner() == nil {
		return errors.New("its signer is not found")
	}
	if digest := pinned.Signers[0].DigestAlgorithm.Algorithm; digest.Equal(pkcs7.OIDDigestAlgorithmSHA1) || digest.Equal(pkcs7.OIDEncryptionAlgorithmRSASHA1) {
		return errors.New("it is signed with SHA-1")
	}
	err := pinned.Verify()
	if _, changed := errors.AsType[*pkcs7.MessageDigestMismatchError](err); changed {
		return errors.New("its content does not match the signed digest")
	}
	if err != nil {
		return errors.New("its signature is bad")
	}
	return nil
}
