package boot

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"sigs.k8s.io/yaml"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab/programs"
)

// groupOf returns the group shop/web with a spec.
func groupOf(t *testing.T, spec string) *networkingv1.WorkloadGroup {
	t.Helper()
	group := &networkingv1.WorkloadGroup{}
	group.Namespace, group.Name = "shop", "web"
	programs.Check(t, yaml.Unmarshal([]byte("{"+spec+"}"), &group.Spec))
	return group
}

func annotated(name, value string) string {
	return fmt.Sprintf("metadata: {annotations: {%q: %q}}", name, value)
}

func build(group *networkingv1.WorkloadGroup, mesh Mesh) (*Template, error) {
	mesh.Revision, mesh.Namespace = DefaultRevision, "istio-system"
	return NewTemplate(group, mesh, Settings{DefaultMode: onboardingv1.Mode_MODE_TRANSPARENT})
}

func templateOf(t *testing.T, spec string, mesh Mesh) *Template {
	t.Helper()
	template, err := build(groupOf(t, spec), mesh)
	programs.Check(t, err)
	return template
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func says(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}

func TestAnnotationsChooseTheMode(t *testing.T) {
	for _, c := range []struct {
		spec string
		mode onboardingv1.Mode
		// The interception mode, DNS capture, DISABLE_ENVOY and the generator.
		env string
	}{
		{"", onboardingv1.Mode_MODE_TRANSPARENT, "REDIRECT,true,,"},
		{annotated(interceptionAnnotation, "REDIRECT"), onboardingv1.Mode_MODE_TRANSPARENT, "REDIRECT,true,,"},
		{annotated(interceptionAnnotation, "NONE"), onboardingv1.Mode_MODE_EXPLICIT, "NONE,true,,"},
		{annotated(templatesAnnotation, "custom, grpc-agent"), onboardingv1.Mode_MODE_PROXYLESS, ",false,true,grpc"},
		{annotated(templatesAnnotation, "not-grpc-agent"), onboardingv1.Mode_MODE_TRANSPARENT, "REDIRECT,true,,"},
	} {
		config := templateOf(t, c.spec, Mesh{}).For(Host{})
		env := config.GetSidecar().GetEnvironment()
		equal(t, c.spec, config.GetSidecar().GetMode(), c.mode)
		equal(t, c.spec, strings.Join([]string{env["ISTIO_META_INTERCEPTION_MODE"], env["ISTIO_META_DNS_CAPTURE"], env["DISABLE_ENVOY"], env["ISTIO_META_GENERATOR"]}, ","), c.env)
		equal(t, c.spec+" captures", len(config.GetCapture().GetOutboundRanges()) > 0, c.mode == onboardingv1.Mode_MODE_TRANSPARENT)
	}
}

func TestProxyConfigIsLayered(t *testing.T) {
	group := groupOf(t, annotated(proxyConfigAnnotation, `{drain_duration: 3s, proxy_metadata: {C: spec}, aNewerField: [1]}`))
	group.Annotations = map[string]string{proxyConfigAnnotation: `{concurrency: 4, drainDuration: 2s, proxyMetadata: {B: object, C: object}}`}
	template, err := build(group, Mesh{Config: `
trustDomain: corp.example
defaultConfig: {concurrency: 2, drainDuration: 1s, statNameLength: 99, meshId: blue, proxyMetadata: {A: mesh, B: mesh, C: mesh}}`})
	programs.Check(t, err)
	sidecar := template.For(Host{}).GetSidecar()
	equal(t, "the proxy config", sidecar.GetProxyConfig(), `{"aNewerField":[1],"concurrency":4,"drainDuration":"3s","meshId":"blue","statNameLength":99}`)
	for name, want := range map[string]string{"A": "mesh", "B": "object", "C": "spec", "TRUST_DOMAIN": "corp.example", "ISTIO_META_MESH_ID": "blue"} {
		equal(t, name, sidecar.GetEnvironment()[name], want)
	}
}

func TestProxyConfigCannotChangeIdentityOrHandTheEntryToIstiod(t *testing.T) {
	plain := templateOf(t, "", Mesh{}).For(Host{})
	meddling := templateOf(t, annotated(proxyConfigAnnotation, `
discovery_address: elsewhere:15012
readinessProbe: {tcpSocket: {port: 1}}
proxyMetadata: {ISTIO_META_AUTO_REGISTER_GROUP: web, ISTIO_META_WORKLOAD_ENTRY: web, POD_NAMESPACE: other, SERVICE_ACCOUNT: other}`), Mesh{}).For(Host{})
	equal(t, "the boot config", meddling, plain)
}

func TestEnvironmentDescribesTheGroupAndTheCluster(t *testing.T) {
	sidecar := templateOf(t, `template: {network: west, ports: {http: 80, admin: 9901}}`,
		Mesh{Values: `{"global": {"meshID": "green", "multiCluster": {"clusterName": "east-1"}, "proxy": {"clusterDomain": "k8s.corp"}}}`}).For(Host{}).GetSidecar()
	equal(t, "the cluster domain", sidecar.GetClusterDomain(), "k8s.corp")
	for name, want := range map[string]string{
		"SERVICE_ACCOUNT": "default", "ISTIO_META_NETWORK": "west", "ISTIO_META_MESH_ID": "green", "ISTIO_META_CLUSTER_ID": "east-1",
		"ISTIO_META_POD_PORTS": `[{"name":"admin","containerPort":9901,"protocol":"TCP"},{"name":"http","containerPort":80,"protocol":"TCP"}]`,
	} {
		equal(t, name, sidecar.GetEnvironment()[name], want)
	}
}

func TestBadSettingIsNamed(t *testing.T) {
	var manyPorts strings.Builder
	for port := range maxListItems + 1 {
		fmt.Fprint(&manyPorts, port+1, ",")
	}
	for _, c := range []struct{ annotation, value, want string }{
		{interceptionAnnotation, "TPROXY", "use REDIRECT or NONE"},
		{proxyConfigAnnotation, "{", "yaml"},
		{proxyConfigAnnotation, "[a]", "map of ProxyConfig fields"},
		{proxyConfigAnnotation, "drainDuration: soon", "soon"},
		{proxyConfigAnnotation, `proxyMetadata: {"A=B": c}`, `"A=B"`},
		{proxyConfigAnnotation, `proxyMetadata: {A: "b\0"}`, `"A"`},
		{trafficPrefix + "includeInboundPorts", "80 443", "commas"},
		{trafficPrefix + "excludeInboundPorts", "0", "1 to 65535"},
		{trafficPrefix + "excludeOutboundPorts", "65536", "1 to 65535"},
		{trafficPrefix + "includeOutboundPorts", manyPorts.String(), "the limit is 256"},
		{trafficPrefix + "excludeOutboundIPRanges", "10.0.0.1", "CIDR"},
		{trafficPrefix + "excludeInterfaces", "eth0; reboot", "network interface"},
	} {
		_, err := build(groupOf(t, annotated(c.annotation, c.value)), Mesh{})
		says(t, err, c.annotation, c.want)
	}
	for want, mesh := range map[string]Mesh{
		"ConfigMap istio-system/istio is":               {Config: "{"},
		"defaultConfig of the mesh config":              {Config: "defaultConfig: {concurrency: many}"},
		"ConfigMap istio-system/istio-sidecar-injector": {Values: "{"},
		"the limit is 98304":                            {Config: "defaultConfig: {proxyMetadata: {A: " + strings.Repeat("a", maxSidecarSize) + "}}"},
	} {
		_, err := build(groupOf(t, ""), mesh)
		says(t, err, want)
	}
}

func TestCaptureFollowsPortsAndAnnotations(t *testing.T) {
	const ports = `template: {ports: {b: 443, a: 80, again: 80}}, `
	everything := []string{"0.0.0.0/0", "::/0"}
	for spec, want := range map[string]*onboardingv1.Capture{
		"": {InboundPorts: []uint32{80, 443}, OutboundRanges: everything},
		annotated(trafficPrefix+"includeInboundPorts", " * "):  {InboundPorts: []uint32{80, 443}, OutboundRanges: everything},
		annotated(trafficPrefix+"includeInboundPorts", ""):     {OnlyInboundPorts: true, OutboundRanges: everything},
		annotated(trafficPrefix+"includeOutboundIPRanges", ""): {InboundPorts: []uint32{80, 443}},
		`metadata: {annotations: {
			traffic.sidecar.istio.io/includeInboundPorts: "9, 8,9,", traffic.sidecar.istio.io/excludeInboundPorts: "1",
			traffic.sidecar.istio.io/includeOutboundPorts: "2", traffic.sidecar.istio.io/excludeOutboundPorts: "3",
			traffic.sidecar.istio.io/includeOutboundIPRanges: "10.1.2.3/8", traffic.sidecar.istio.io/excludeOutboundIPRanges: "fd00::1/64",
			traffic.sidecar.istio.io/excludeInterfaces: eth1, traffic.sidecar.istio.io/kubevirtInterfaces: k6t,
			istio.io/reroute-virtual-interfaces: docker0}}`: {
			InboundPorts: []uint32{8, 9}, OnlyInboundPorts: true, ExcludeInboundPorts: []uint32{1}, OutboundPorts: []uint32{2}, ExcludeOutboundPorts: []uint32{3},
			OutboundRanges: []string{"10.0.0.0/8"}, ExcludeOutboundRanges: []string{"fd00::/64"},
			ExcludeInterfaces: []string{"eth1"}, VirtualInterfaces: []string{"docker0", "k6t"},
		},
	} {
		equal(t, spec, templateOf(t, ports+spec, Mesh{}).For(Host{}).GetCapture(), want)
	}
}

func TestEachKindOfProbeIsCarried(t *testing.T) {
	for spec, want := range map[string]*onboardingv1.Probe{
		"":                          nil,
		`probe: {periodSeconds: 1}`: nil,
		`probe: {initialDelaySeconds: 1, timeoutSeconds: 2, periodSeconds: 3, successThreshold: 4, failureThreshold: 5, tcpSocket: {host: h, port: 6}}`: {
			InitialDelaySeconds: 1, TimeoutSeconds: 2, PeriodSeconds: 3, SuccessThreshold: 4, FailureThreshold: 5,
			Method: &onboardingv1.Probe_Tcp{Tcp: &onboardingv1.Probe_TCP{Host: "h", Port: 6}},
		},
		`probe: {periodSeconds: -1, exec: {command: [test, "a b"]}}`: {Method: &onboardingv1.Probe_Exec_{Exec: &onboardingv1.Probe_Exec{Command: []string{"test", "a b"}}}},
		`probe: {grpc: {port: 7, service: s}}`:                       {Method: &onboardingv1.Probe_Grpc{Grpc: &onboardingv1.Probe_GRPC{Port: 7, Service: "s"}}},
		`probe: {httpGet: {host: h, port: 8, path: /p, scheme: HTTPS, httpHeaders: [{name: a, value: b}]}}`: {Method: &onboardingv1.Probe_Http{
			Http: &onboardingv1.Probe_HTTP{Host: "h", Port: 8, Path: "/p", Https: true, Headers: []*onboardingv1.Probe_Header{{Name: "a", Value: "b"}}},
		}},
	} {
		equal(t, spec, templateOf(t, spec, Mesh{}).For(Host{}).GetProbe(), want)
	}
}

func TestImageGivesTheVersion(t *testing.T) {
	for global, want := range map[string]Image{
		`{}`:                       {},
		`{tag: 1.28.1}`:            {Version: "1.28.1"},
		`{hub: h.test, tag: 1.28}`: {"h.test/proxyv2:1.28", "1.28"},
		`{hub: h.test, tag: 1.28.1, variant: distroless}`:                            {"h.test/proxyv2:1.28.1-distroless", "1.28.1"},
		`{hub: h.test, tag: 1.28.1-debug, proxy: {image: own}}`:                      {"h.test/own:1.28.1-debug", "1.28.1"},
		`{tag: 1.28.1, proxy: {image: "h.test:5000/p:1.27.0-distroless@sha256:ab"}}`: {"h.test:5000/p:1.27.0-distroless@sha256:ab", "1.27.0"},
		`{tag: 1.28.1, proxy: {image: "h.test:5000/p@sha256:ab"}}`:                   {"h.test:5000/p@sha256:ab", "1.28.1"},
	} {
		equal(t, global, templateOf(t, "", Mesh{Values: "global: " + global}).Image, want)
	}
}

func TestHostOnAnotherNetworkIsWarnedOfAMissingGateway(t *testing.T) {
	for _, c := range []struct {
		mesh Mesh
		want string
	}{
		{Mesh{}, "the cluster names no network"},
		{Mesh{NamespaceNetwork: "vm", Values: "global: {network: east}"}, ""},
		{Mesh{Values: "global: {network: east}"}, "install an east-west gateway"},
		{Mesh{NamespaceNetwork: "east", GatewayNetworks: []string{"vm"}}, "install an east-west gateway"},
		{Mesh{NamespaceNetwork: "east", GatewayNetworks: []string{"east"}}, ""},
		{Mesh{NamespaceNetwork: "east", Networks: "networks: {east: {gateways: [{address: 192.0.2.1, port: 15443}]}}"}, ""},
	} {
		got := strings.Join(templateOf(t, "template: {network: vm, ports: {http: 80}}", c.mesh).Warnings, "\n")
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%+v warns %q, want %q", c.mesh, got, c.want)
		}
	}
}

// A new generation restarts every sidecar of the group.
func TestGenerationChangesOnlyWithWhatTakesARestart(t *testing.T) {
	base := templateOf(t, "", Mesh{})
	for spec, restarts := range map[string]bool{
		"":                              false,
		`probe: {tcpSocket: {port: 1}}`: false,
		`template: {weight: 5}`:         false,
		annotated("note", "text"):       false,
		annotated(trafficPrefix+"excludeOutboundPorts", "22"): false,
		`template: {serviceAccount: other}`:                   true,
		`template: {ports: {http: 80}}`:                       true,
		`metadata: {labels: {a: b}}`:                          true,
		annotated(interceptionAnnotation, "NONE"):             true,
		annotated(proxyConfigAnnotation, "concurrency: 1"):    true,
		annotated(hostLabelsAnnotation, "rack"):               true,
	} {
		equal(t, spec+" restarts", templateOf(t, spec, Mesh{}).Generation("") != base.Generation(""), restarts)
	}
	if base.For(Host{Release: "next"}).GetSidecar().GetGeneration() == base.Generation("") {
		t.Error("a release does not change the generation")
	}
}

func TestHostsOfOneTemplateShareNothing(t *testing.T) {
	template := templateOf(t, "", Mesh{})
	before := template.For(Host{Name: "b"})
	first := template.For(Host{Name: "a", Labels: map[string]string{"version": "v2"}}).GetSidecar()
	var labels map[string]string
	programs.Check(t, json.Unmarshal([]byte(first.GetEnvironment()["ISTIO_METAJSON_LABELS"]), &labels))
	equal(t, "the first host's version", []string{labels["version"], first.GetEnvironment()["CANONICAL_REVISION"]}, []string{"v2", "v2"})
	equal(t, "the first host's generation", first.GetGeneration(), before.GetSidecar().GetGeneration())
	equal(t, "the second host's revision", template.For(Host{Name: "b"}).GetSidecar().GetEnvironment()["CANONICAL_REVISION"], "latest")
}
