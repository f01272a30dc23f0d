package inbound_test

import (
	"net/netip"
	"strings"
	"testing"

	"mesh.internal/onboarding/agent/inbound"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/configdump"
	"mesh.internal/onboarding/sidecar/sockets"
)

func at(text string) netip.AddrPort { return netip.MustParseAddrPort(text) }

func transparent(routed ...uint16) inbound.Path {
	return inbound.Path{
		Sidecar: &onboardingv1.Sidecar{Mode: onboardingv1.Mode_MODE_TRANSPARENT}, Address: netip.MustParseAddr("10.0.0.5"),
		Routed: routed, Captured: routed, Envoy: &configdump.Inbound{Captures: true},
	}
}

// explicit has a listener on port 8080 if it is given an endpoint.
func explicit(endpoint string, routed ...uint16) inbound.Path {
	path := transparent(routed...)
	path.Captured, path.Envoy = nil, &configdump.Inbound{}
	path.Sidecar = &onboardingv1.Sidecar{Mode: onboardingv1.Mode_MODE_EXPLICIT, Namespace: "shop", Environment: map[string]string{
		"ISTIO_META_WORKLOAD_NAME": "web", "ISTIO_METAJSON_LABELS": `{"app": "web"}`, "ISTIO_META_POD_PORTS": `[{"name": "http-web", "containerPort": 8080}]`,
	}}
	if endpoint != "" {
		to, _ := netip.ParseAddrPort(endpoint)
		path.Envoy = &configdump.Inbound{Ports: []uint16{8080}, Endpoints: map[uint16]netip.AddrPort{8080: to}}
	}
	return path
}

func expect(t *testing.T, name string, got inbound.Finding, words string, total bool) {
	t.Helper()
	if got.Total != total || (got.Message == "") != (words == "") || !strings.Contains(got.Message, words) || len(got.Message) > 1024 {
		t.Errorf("%s: got %+v, want %q and total %t", name, got, words, total)
	}
}

func TestWhereEnvoyListens(t *testing.T) {
	removed := transparent(8080)
	removed.Envoy.Captures = false
	for name, c := range map[string]struct {
		path            inbound.Path
		rejected, words string
		total           bool
	}{
		"transparent":                   {path: transparent(8080)},
		"with no virtualInbound":        {path: removed, words: "15006", total: true},
		"explicit":                      {path: explicit("127.0.0.1:9080", 8080)},
		"with no Sidecar":               {path: explicit("", 8080, 8081, 8082, 8083), words: `{number: 8080, protocol: HTTP}, defaultEndpoint: "127.0.0.1:8080"}, {port: {number: 8081, protocol: TCP}`, total: true},
		"a client that nothing calls":   {path: explicit("")},
		"a client whose ports collide":  {path: explicit(""), rejected: "cannot bind '127.0.0.1:15012'", words: "kind: Sidecar", total: true},
		"one of two ports is missing":   {path: explicit("127.0.0.1:9080", 8080, 9000), words: "port 9000"},
		"the ingress is another port's": {path: explicit("127.0.0.1:9080", 9000), words: "port 9000", total: true},
	} {
		expect(t, name, c.path.CheckEnvoy(c.rejected), c.words, c.total)
	}
}

func TestWhereTheApplicationListens(t *testing.T) {
	for name, c := range map[string]struct {
		path                   inbound.Path
		listens, probed, words string
		byNAT, total           bool
	}{
		"on all addresses":            {path: transparent(8080), listens: "[::]:8080"},
		"on loopback":                 {path: transparent(8080), listens: "127.0.0.1:8080", words: "127.0.0.1:8080 only", total: true},
		"on one of two ports":         {path: transparent(8080, 9000), listens: "0.0.0.0:8080", probed: "10.0.0.5:8080", words: "port 9000 fail"},
		"not yet, with no probe":      {path: transparent(8080), words: "does not listen at 10.0.0.5:8080", total: true},
		"only for its probe":          {path: transparent(8080), listens: "0.0.0.0:9999", probed: "10.0.0.5:9999", words: "targetPort", total: true},
		"as its probe has yet to see": {path: transparent(8080), probed: "10.0.0.5:8080"},
		"behind a NAT rule":           {path: transparent(8080), byNAT: true},
		"with nothing routed":         {path: transparent(), probed: "10.0.0.5:9999"},
		"at the endpoint":             {path: explicit("127.0.0.1:9080", 8080), listens: "127.0.0.1:9080"},
		"not at the endpoint":         {path: explicit("127.0.0.1:9081", 8080), listens: "127.0.0.1:9080", probed: "127.0.0.1:9080", words: "defaultEndpoint", total: true},
		"on a Unix socket":            {path: explicit("unix", 8080), probed: "127.0.0.1:9999"},
		"where Envoy calls itself":    {path: explicit("10.0.0.5:8080", 8080), listens: "10.0.0.5:8080", probed: "10.0.0.5:8080", words: "defaultEndpoint", total: true},
	} {
		app := inbound.Application{Passing: c.probed != "", Answers: func(inbound.Target) bool { return c.byNAT }}
		app.Probed, _ = netip.ParseAddrPort(c.probed)
		if c.listens != "" {
			app.Listeners = []sockets.Listener{{At: at(c.listens)}}
		}
		expect(t, name, c.path.CheckApplication(app), c.words, c.total)
	}
}

func TestProbesGoWhereRequestsGo(t *testing.T) {
	for name, c := range map[string]struct {
		path inbound.Path
		port uint16
		want inbound.Target
	}{
		"a captured port":            {transparent(8080), 8080, inbound.Target{At: at("10.0.0.5:8080"), Passthrough: true}},
		"a health port":              {transparent(8080), 9999, inbound.Target{At: at("10.0.0.5:9999")}},
		"an ingress port":            {explicit("127.0.0.1:9080"), 8080, inbound.Target{At: at("127.0.0.1:9080")}},
		"an endpoint's port":         {explicit("10.0.0.5:9080"), 9080, inbound.Target{At: at("10.0.0.5:9080")}},
		"a health port on localhost": {explicit("127.0.0.1:9080"), 9999, inbound.Target{}},
	} {
		if got := c.path.ProbeTarget(c.port); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
