package relay

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/renameio/v2"
	"golang.org/x/net/dns/dnsmessage"

	"mesh.internal/onboarding/lab/programs"
)

func TestRelayAnswersOnlyForTheMeshsNames(t *testing.T) {
	known := &names{path: filepath.Join(t.TempDir(), "hosts")}
	programs.Check(t, os.WriteFile(known.path, []byte("# a comment\n10.0.0.1 a.shop.svc a.shop\n::ffff:240.240.0.1 db.example.com\n"), 0o600))
	expect := func(forSidecar bool, name string, kind dnsmessage.Type, want string) {
		t.Helper()
		query, err := (&dnsmessage.Message{Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: kind, Class: dnsmessage.ClassINET}}}).Pack()
		programs.Check(t, err)
		got := "passed on"
		if raw := (resolver{names: known, forSidecar: forSidecar}).answer(query); raw != nil {
			var reply dnsmessage.Message
			programs.Check(t, reply.Unpack(raw))
			got = ""
			for _, answer := range reply.Answers {
				if a, ok := answer.Body.(*dnsmessage.AResource); ok {
					got += netip.AddrFrom4(a.A).String()
				}
			}
		}
		if got != want {
			t.Errorf("%v of %s gives %q, want %q", kind, name, got, want)
		}
	}
	expect(false, "A.Shop.", dnsmessage.TypeA, "10.0.0.1")
	expect(false, "a.shop.svc.", dnsmessage.TypeAAAA, "")
	expect(false, "a.shop.svc.", dnsmessage.TypeSRV, "passed on")
	expect(false, "comment.", dnsmessage.TypeA, "passed on")
	expect(false, "db.example.com.", dnsmessage.TypeA, "240.240.0.1")
	expect(true, "db.example.com.", dnsmessage.TypeA, "passed on")
	programs.Check(t, renameio.WriteFile(known.path, []byte("10.0.0.2 a.shop.svc\n"), 0o600))
	expect(false, "a.shop.svc.", dnsmessage.TypeA, "10.0.0.2")
	expect(false, "a.shop.", dnsmessage.TypeA, "passed on")
}
