// Package jointoken reads and writes the text form of a join token.
package jointoken

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"strings"

	"google.golang.org/protobuf/proto"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

const (
	// prefix gives the format's version, and secret scanners something to look for.
	prefix    = "oajt1_"
	maxLength = 32 << 10
	// SecretSize is the length of a token's secret in bytes.
	SecretSize = 32
)

var errDamaged = errors.New("the join token is cut short or altered; copy all of what `onboarding-plane token create` printed")

// Format returns the token as one word that is safe in a shell and in YAML.
func Format(token *onboardingv1.JoinToken) (string, error) {
	body, err := proto.Marshal(token)
	if err != nil {
		return "", fmt.Errorf("cannot encode the join token: %w", err)
	}
	body = binary.BigEndian.AppendUint32(body, crc32.ChecksumIEEE(body))
	return prefix + base64.RawURLEncoding.EncodeToString(body), nil
}

// Parse reads a token, ignoring the white space and quotes that copying adds.
// Its errors never repeat the text.
func Parse(text string) (*onboardingv1.JoinToken, error) {
	if len(text) > maxLength {
		return nil, fmt.Errorf("the join token is longer than %d bytes; give only what `onboarding-plane token create` printed", maxLength)
	}
	text = strings.Trim(strings.Join(strings.Fields(text), ""), "\ufeff\"'")
	encoded, ok := strings.CutPrefix(text, prefix)
	if !ok {
		return nil, fmt.Errorf("this is not a join token, which starts with %q; make one with `onboarding-plane token create`", prefix)
	}
	raw, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || len(raw) < crc32.Size {
		return nil, errDamaged
	}
	body, sum := raw[:len(raw)-crc32.Size], raw[len(raw)-crc32.Size:]
	token := new(onboardingv1.JoinToken)
	if crc32.ChecksumIEEE(body) != binary.BigEndian.Uint32(sum) || proto.Unmarshal(body, token) != nil || !complete(token) {
		return nil, errDamaged
	}
	return token, nil
}

func complete(token *onboardingv1.JoinToken) bool {
	_, _, err := net.SplitHostPort(token.GetEndpoint())
	return err == nil && token.GetId() != "" && len(token.GetSecret()) == SecretSize &&
		token.GetGroup().GetNamespace() != "" && token.GetGroup().GetName() != ""
}

// Pin identifies a CA by its public key, so that a reissued certificate keeps its pin.
func Pin(ca *x509.Certificate) []byte {
	sum := sha256.Sum256(ca.RawSubjectPublicKeyInfo)
	return sum[:]
}
