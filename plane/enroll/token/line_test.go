package token

import (
	"encoding/pem"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/plane/authority"
)

func TestShortLineGivesTheSameToken(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	server.Close()
	root := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	// The address and these names have the 59 characters up to which the docs promise a line of under 300.
	terms := Terms{Group: types.NamespacedName{Namespace: "payments-europe", Name: "ledger-database"}, TTL: time.Hour, Uses: 1}
	for name, plane := range map[string]authority.Advertisement{
		"its own CA": {TrustBundle: root, PresentsRoot: true}, "a company's CA": {TrustBundle: root}, "a public CA": {},
	} {
		plane.Endpoint = "onboarding.eu.example.com:443"
		_, text, err := New(plane, terms)
		programs.Check(t, err)
		if line, _ := Line(plane, text); !strings.Contains(line, text) {
			t.Errorf("with %s, the line for an older plane is %s", name, line)
		}
		plane.ShortLines = true
		line, err := Line(plane, text)
		programs.Check(t, err)
		short := regexp.MustCompile(`t=([^;]+)`).FindStringSubmatch(line)[1]
		if whole, err := Complete(plane, short); whole != text || len(line) >= 300 {
			t.Errorf("with %s, a line of %d characters gave %q, %v, want %q", name, len(line), whole, err, text)
		}
		for _, damaged := range []string{"", short[:len(short)-1], short + "/", strings.TrimPrefix(short, terms.Group.Namespace), "\xff" + short} {
			if _, err := Complete(plane, damaged); err == nil || strings.Contains(err.Error(), short[len(short)-20:len(short)-1]) {
				t.Errorf("with %s, %q gave %v", name, damaged, err)
			}
		}
	}
}
