package configdump

import (
	"maps"
	"testing"
)

func TestAliasesAreReadOnlyAfterAPush(t *testing.T) {
	envoy := newRecordedEnvoy(t, "{}")
	aliases := Aliases{Admin: envoy.Admin, Suffix: ".svc.c"}
	for range 5 {
		aliases.Targets(t.Context())
	}
	if got := envoy.dumps.Load(); got != 2 {
		t.Errorf("the routes were read %d times", got)
	}
	want := map[string]string{"books.b.svc.c": "ledger.a.svc.c"}
	for _, dump := range []string{
		`{"configs": [{"route_config": {"virtual_hosts": [{"name": "allow_any", "domains": ["*"]}, {"name": "ledger.a.svc.c:80",
			"domains": ["ledger.a.svc.c", "ledger.a.svc.c.", "ledger.a", "books.b.svc.c", "books.b.svc", "*.books.b.svc.c", "10.96.0.1"]}]}}]}`,
		"a broken dump keeps the last aliases",
	} {
		envoy.push(dump)
		if got := aliases.Targets(t.Context()); !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}
