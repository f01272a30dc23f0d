package onboardingv1

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
)

// AWSChallengeHeader is the signed header of the STS request that holds a digest's Hex.
const AWSChallengeHeader = "X-Onboarding-Challenge"

// Digest binds a proof to one plane, one nonce and one host key. Each side
// computes it, so a plane cannot have a host vouched for to another verifier.
type Digest [sha256.Size]byte

// NewDigest returns the digest that a host signs and that its cloud proof carries.
func NewDigest(planeName string, nonce, publicKey []byte) Digest {
	var input []byte
	for _, field := range [][]byte{[]byte("onboarding.mesh.internal/challenge/v1"), []byte(planeName), nonce, publicKey} {
		input = binary.BigEndian.AppendUint64(input, uint64(len(field)))
		input = append(input, field...)
	}
	return sha256.Sum256(input)
}

// Hex is the digest as an AWS proof carries it.
func (d Digest) Hex() string { return hex.EncodeToString(d[:]) }

// GCPAudience is the audience of a GCP proof.
func (d Digest) GCPAudience(planeName string) string { return planeName + "/" + d.Hex() }

// AzureNonce is the nonce of an Azure proof, which takes 32 characters at most.
func (d Digest) AzureNonce() string { return base64.RawURLEncoding.EncodeToString(d[:24]) }
