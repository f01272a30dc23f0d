package configdump

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func plain(port int) string {
	return fmt.Sprintf(`{"filter_chain_match": {"destination_port": %d}}`, port)
}

func tls(port int, mutual bool) string {
	return fmt.Sprintf(`{"filter_chain_match": {"destination_port": %d}, "transport_socket": {"typed_config": {"require_client_certificate": %t}}}`, port, mutual)
}

func inbound(chains ...string) string {
	return `{"configs": [{"name": "virtualInbound", "active_state": {"listener": {"filter_chains": [` + strings.Join(chains, ",") + `]}}}]}`
}

func TestWhereMutualTLSIsDemanded(t *testing.T) {
	for name, c := range map[string]struct {
		dump string
		want []uint16
	}{
		"STRICT":                 {inbound(plain(15006), tls(0, true), tls(80, true)), []uint16{80, 90}},
		"PERMISSIVE":             {inbound(tls(0, true), plain(0), plain(80), tls(80, true)), nil},
		"one port is PERMISSIVE": {inbound(tls(0, true), tls(80, true), plain(80)), []uint16{90}},
		"one port is STRICT":     {inbound(tls(0, true), plain(0), tls(80, true), tls(80, true)), []uint16{80}},
		"one-way TLS":            {inbound(tls(0, true), tls(80, false)), []uint16{90}},
	} {
		m, _, err := newRecordedEnvoy(t, c.dump).mutualTLS(t.Context())
		if got := m.Demanded([]uint16{80, 90}); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v and %v, want %v", name, got, err, c.want)
		}
	}
}

func TestABadDumpIsNeverTakenForPermission(t *testing.T) {
	whole := inbound(tls(0, true))
	for _, dump := range []string{"", "{}", "<html>", `{"configs": []}`, `{"configs": [{"warming_state": {}}]}`, whole[:60], whole[:len(whole)-2]} {
		if _, _, err := newRecordedEnvoy(t, dump).mutualTLS(t.Context()); err == nil {
			t.Errorf("%q gave no error", dump)
		}
	}
}
