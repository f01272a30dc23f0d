package boot

import (
	"strings"
	"testing"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/routes"
)

func portsUpTo(last uint32) (ports []uint32) {
	for port := range last {
		ports = append(ports, port+1)
	}
	return ports
}

func TestRoutedPortsReachAnEnvoyWithNoRestart(t *testing.T) {
	const ports = "template: {ports: {http: 80, none: 0, huge: 70000}}, "
	host := Host{RoutedPorts: []uint32{80, 8080}}
	transparent := templateOf(t, ports, Mesh{})
	equal(t, "in transparent mode", transparent.For(host).GetCapture().GetRoutedPorts(), host.RoutedPorts)
	equal(t, "the sidecar", transparent.For(host).GetSidecar(), transparent.For(Host{}).GetSidecar())
	equal(t, "over the limit", transparent.For(Host{RoutedPorts: portsUpTo(300)}).GetCapture().GetRoutedPorts(), portsUpTo(256))

	// Explicit mode has never read the traffic annotations, so a bad one stays harmless.
	explicit := templateOf(t, ports+`metadata: {annotations: {sidecar.istio.io/interceptionMode: NONE, traffic.sidecar.istio.io/includeInboundPorts: all}}`, Mesh{})
	equal(t, "in explicit mode", explicit.For(host).GetCapture(), &onboardingv1.Capture{InboundPorts: []uint32{80}, RoutedPorts: host.RoutedPorts})
	equal(t, "with no Envoy", templateOf(t, annotated(templatesAnnotation, "grpc-agent"), Mesh{}).For(host).GetCapture(), nil)
}

func TestRoutedPortThatIsNotCapturedDrawsAWarning(t *testing.T) {
	both := []uint32{80, 8080}
	for _, c := range []struct {
		spec    string
		follows uint32
		routed  []uint32
		want    string
	}{
		{"", 0, both, "ports [8080], which are not captured"},
		{"", 1, both, "template.ports"},
		{"", 1, []uint32{80}, ""},
		{"", 2, both, ""},
		{"", 2, portsUpTo(256), ""},
		{"", 2, portsUpTo(266), "[257 258 259 260 261 262 263 264] and 2 more"},
		{annotated(includeInboundPorts, "80"), 2, both, "add them to the group's annotation"},
		{annotated(includeInboundPorts, "*"), 2, both, ""},
		{annotated(trafficPrefix+"excludeInboundPorts", "8080"), 1, both, ""},
		{annotated(interceptionAnnotation, "NONE"), 1, both, ""},
	} {
		template := templateOf(t, "template: {ports: {http: 80}}, "+c.spec, Mesh{})
		got := strings.Join(template.CaptureWarnings(c.routed, &onboardingv1.SidecarState{Generation: "a", Defaults: c.follows}), "\n")
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s on version %d warns %q, want %q", c.spec, c.follows, got, c.want)
		}
		equal(t, "the warnings of a host with no sidecar", template.CaptureWarnings(c.routed, nil), nil)
	}
}

func TestGroupSaysWhatKindOfWorkloadItHas(t *testing.T) {
	const probe = "probe: {grpc: {port: 1}}, "
	for spec, want := range map[string]routes.Workload{
		probe:                                                {},
		annotated(includeInboundPorts, "80"):                 {},
		annotated(includeInboundPorts, ""):                   {CallsOnly: true},
		annotated(templatesAnnotation, "grpc-agent"):         {},
		probe + annotated(templatesAnnotation, "grpc-agent"): {ProbedProxyless: true},
	} {
		equal(t, spec, templateOf(t, spec, Mesh{}).Workload(), want)
	}
}
