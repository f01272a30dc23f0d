package jointoken_test

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"mesh.internal/onboarding/api/jointoken"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

func sample(t testing.TB) (*onboardingv1.JoinToken, string) {
	t.Helper()
	token := &onboardingv1.JoinToken{
		Endpoint: "plane.example.com:15443", Group: &onboardingv1.GroupName{Namespace: "payments", Name: "ledger"},
		Id: "abc", Secret: bytes.Repeat([]byte{7}, jointoken.SecretSize), CaPins: [][]byte{bytes.Repeat([]byte{9}, 32)},
	}
	text, err := jointoken.Format(token)
	if err != nil {
		t.Fatal(err)
	}
	return token, text
}

func TestATokenSurvivesCopying(t *testing.T) {
	want, text := sample(t)
	for _, copied := range []string{text, text + "\r\n", "\ufeff'" + text + "'", text[:40] + "\n  " + text[40:]} {
		if got, err := jointoken.Parse(copied); !proto.Equal(got, want) {
			t.Errorf("%q gave %v", copied, err)
		}
	}
}

func TestADamagedTokenIsNeverAnotherToken(t *testing.T) {
	want, text := sample(t)
	for i := range len(text) {
		for _, damaged := range []string{text[:i], text[:i] + text[i+1:], text[:i] + string(text[i]^1) + text[i+1:]} {
			got, err := jointoken.Parse(damaged)
			// The last character has spare bits.
			if err == nil && !proto.Equal(got, want) || err != nil && strings.Contains(err.Error(), text[6:16]) {
				t.Errorf("%q gave %v, %v", damaged, got, err)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	token, text := sample(f)
	body, _ := proto.Marshal(token)
	f.Add([]byte(text))
	f.Add(body)
	f.Fuzz(func(t *testing.T, input []byte) {
		// No fuzzer finds a checksum, so the input is also tried as a body that has one.
		summed := binary.BigEndian.AppendUint32(bytes.Clone(input), crc32.ChecksumIEEE(input))
		for _, text := range []string{string(input), "oajt1_" + base64.RawURLEncoding.EncodeToString(summed)} {
			token, err := jointoken.Parse(text)
			if err != nil {
				continue
			}
			if len(token.GetSecret()) != jointoken.SecretSize || token.GetId() == "" || token.GetGroup().GetName() == "" {
				t.Fatalf("an incomplete token was accepted: %v", token)
			}
			written, _ := jointoken.Format(token)
			if again, err := jointoken.Parse(written); !proto.Equal(again, token) {
				t.Fatalf("%v came back as %v, %v", token, again, err)
			}
		}
	})
}
