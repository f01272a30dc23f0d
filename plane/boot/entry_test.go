package boot

import (
	"fmt"
	"strings"
	"testing"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/registration"
)

func TestEntryOfEachKindOfHost(t *testing.T) {
	const (
		ambient = "defaultConfig: {proxyMetadata: {ISTIO_META_ENABLE_HBONE: 'true'}}"
		allows  = `metadata: {annotations: {onboarding.mesh.internal/max-host-weight: "50", onboarding.mesh.internal/host-dns-domain: VMs.example.}}`
	)
	type state = onboardingv1.HostState
	current := &onboardingv1.SidecarState{Generation: "a", Defaults: 2, Injected: true, Hbone: true}
	for name, c := range map[string]struct {
		spec, mesh    string
		state         *state
		last          registration.EntryStatus
		want, warning string
	}{
		"a new host":                   {state: &state{Sidecar: current}, want: "192.0.2.1 east 1 web  false"},
		"a sidecar from before":        {state: &state{Sidecar: &onboardingv1.SidecarState{Generation: "a"}}, want: "192.0.2.1  1   false"},
		"the group's network":          {spec: "template: {network: far, weight: 3}", state: &state{}, want: "192.0.2.1 far 3   false"},
		"ambient":                      {mesh: ambient, state: &state{Sidecar: current}, want: "192.0.2.1 east 1 web http true"},
		"ambient, not yet restarted":   {mesh: ambient, state: &state{Sidecar: &onboardingv1.SidecarState{Defaults: 2}}, want: "192.0.2.1  1   true"},
		"ambient, not opted in":        {mesh: ambient, state: &state{Sidecar: &onboardingv1.SidecarState{Generation: "a", Defaults: 1}}, want: "192.0.2.1  1   false", warning: "15008"},
		"ambient, claiming less":       {mesh: ambient, last: registration.EntryStatus{OnlyWhileHealthy: true}, state: &state{}, want: "192.0.2.1  1   true"},
		"ambient, by its group's word": {mesh: ambient, spec: annotated(onboardingv1.DefaultsAnnotation, "2"), state: &state{}, want: "192.0.2.1  1   true"},
		"an address for a name":        {spec: annotated(dnsDomainAnnotation, "0.1"), state: &state{DnsName: "127.0.0.1"}, want: "192.0.2.1  1   false", warning: "is refused"},
		"its own weight and name":      {spec: allows, state: &state{Weight: 50, DnsName: "a.vms.example"}, want: "a.vms.example  50   false"},
		"too much weight":              {spec: allows, state: &state{Weight: 51}, want: "192.0.2.1  1   false", warning: "max-host-weight"},
		"a name in another domain":     {spec: allows, state: &state{DnsName: "a.notvms.example"}, want: "192.0.2.1  1   false", warning: "host-dns-domain"},
		"a group that allows neither":  {state: &state{Weight: 1, DnsName: "a.vms.example"}, want: "192.0.2.1  1   false", warning: "entry.weight 1 is refused"},
	} {
		template := templateOf(t, c.spec, Mesh{Config: c.mesh, Values: "global: {network: east}"})
		record := &registration.WorkloadAutoRegistration{Status: registration.Status{Address: "192.0.2.1"}}
		var warnings []string
		record.Status.Entry, warnings = template.EntryStatus(c.state, c.last, false)
		entry := Entry(template.group, record)
		equal(t, name, fmt.Sprintf("%s %s %d %s %s %t", entry.GetAddress(), entry.GetNetwork(), entry.GetWeight(),
			entry.GetLabels()[workloadNameLabel], entry.GetLabels()[tunnelLabel], record.Status.Entry.OnlyWhileHealthy), c.want)
		if got := strings.Join(warnings, "\n"); !strings.Contains(got, c.warning) || (got == "") != (c.warning == "") {
			t.Errorf("%s warns %q", name, got)
		}
	}
}

func TestSidecarIsToldItsLocality(t *testing.T) {
	for _, c := range [][3]string{
		{"", "eu-west-1/eu-west-1a", "eu-west-1.eu-west-1a"},
		{"template: {locality: west/w1}", "eu/a", "west.w1"},
		{"template: {locality: west/w1, labels: {istio-locality: south.s1}}", "", "south.s1"},
		{"", "dc.example/rack", "dc.example/rack"},
		{"", "dc.example", "dc.example/"},
	} {
		labels := templateOf(t, c[0], Mesh{}).For(Host{Locality: c[1]}).Environment()["ISTIO_METAJSON_LABELS"]
		if want := fmt.Sprintf(`"istio-locality":%q`, c[2]); !strings.Contains(labels, want) {
			t.Errorf("%q gives %s", c, labels)
		}
	}
}

// A plane that changed either for a running host would restart its sidecar, or send its traffic another way.
func TestInjectorsSettingsLeaveARunningHostAsItIs(t *testing.T) {
	const spec = "template: {ports: {http: 8080}}"
	plain := templateOf(t, spec, Mesh{})
	tuned := templateOf(t, spec, Mesh{
		Values:       `global: {network: east, caAddress: "ca.example:443", logAsJson: true, proxy: {excludeOutboundPorts: 5432}}`,
		SharedConfig: "defaultConfig: {concurrency: 4, proxyMetadata: {ISTIO_META_DNS_CAPTURE: 'true'}}",
	})
	before, after := plain.For(Host{Uninjected: true}), tuned.For(Host{Uninjected: true})
	equal(t, "the shared config's field", after.GetInjection().GetProxyConfig(), `{"concurrency":4}`)
	before.Injection, after.Injection = nil, nil
	equal(t, "what an earlier agent reads", after, before)
	equal(t, "a new host's exclusions", tuned.For(Host{}).GetCapture().GetExcludeOutboundPorts(), []uint32{5432})

	warning := strings.Join(tuned.WaitingWarnings(&onboardingv1.SidecarState{Generation: "a", Defaults: 1, Waiting: []string{"caAddress"}}), "")
	if !strings.Contains(warning, "(the mesh-wide capture settings, caAddress)") || !strings.Contains(warning, ApplyAnnotation) {
		t.Errorf("the warning is %q", warning)
	}
	if templateOf(t, spec+", "+annotated(ApplyAnnotation, "1"), Mesh{}).Generation("") == plain.Generation("") {
		t.Error("the annotation replaces no sidecar")
	}
}

func TestWayToTheCA(t *testing.T) {
	for _, c := range []struct{ address, istiod, want string }{
		{"", "", ","},
		{"istiod.istio-system.svc:15012", "", ","},
		{"CSR.cert-manager.svc:443", "", "csr.cert-manager.svc,"},
		{"csr.cert-manager.svc:443", "192.0.2.1:15012", "csr.cert-manager.svc,"},
		{"ca.corp.example:443", "", "ca.corp.example,"},
		{"ca.corp.example:443", "192.0.2.1:15012", ",ca.corp.example:443"},
		{"192.0.2.9:443", "", ",192.0.2.9:443 warned"},
		{"csr.cert-manager.svc:15010", "", ", warned"},
		{"https://ca.example", "", ", warned"},
	} {
		template, err := NewTemplate(groupOf(t, ""), Mesh{Revision: DefaultRevision, Namespace: "istio-system", Values: fmt.Sprintf("global: {caAddress: %q}", c.address)},
			Settings{IstiodAddresses: map[string]string{DefaultRevision: c.istiod}})
		if err != nil {
			t.Fatal(err)
		}
		config := template.For(Host{})
		equal(t, fmt.Sprint(c), config.GetInjection().GetTunneledCa()+","+config.Environment()["CA_ADDR"]+strings.Repeat(" warned", len(template.Warnings)), c.want)
	}
}

// The first release read none of these, so they must not stop a mesh that works.
func TestSettingOfAnotherShapeIsNamedAndStopsNothing(t *testing.T) {
	for want, mesh := range map[string]Mesh{
		"global.proxy.excludeInboundPorts": {Values: "global: {network: east, proxy: {excludeInboundPorts: [22, 80]}}"},
		"global.proxy.includeIPRanges":     {Values: "global: {network: east, proxy: {includeIPRanges: [10.0.0.0/8]}}"},
		"global.logging":                   {Values: "global: {network: east, logging: info}"},
		"pilot.env":                        {Values: "{global: {network: east}, pilot: {env: []}}"},
		"proxyListenPort":                  {Values: "global: {network: east}", Config: "proxyListenPort: 70000"},
		"outboundTrafficPolicy":            {Values: "global: {network: east}", Config: "{outboundTrafficPolicy: REGISTRY_ONLY, proxyListenPort: '15001'}"},
		"ProxyConfig shop/bad":             {Values: "global: {network: east}", ProxyConfigs: []ProxyConfigResource{{Namespace: "shop", Name: "bad", Fields: `{"proxyMetadata": {"a/b": ""}}`}}},
	} {
		template := templateOf(t, "", mesh)
		config := template.For(Host{})
		if len(template.Warnings) != 1 || !strings.Contains(template.Warnings[0], want) || config.Environment()[networkVariable] != "east" || len(config.GetCapture().GetOutboundRanges()) != 2 {
			t.Errorf("%s gives %q and %v", want, template.Warnings, config)
		}
	}
}

func TestOwnAnnotationWithNoEffectIsNamed(t *testing.T) {
	for name, value := range map[string]string{maxWeightAnnotation: "ten", dnsDomainAnnotation: "*.vms.example", "onboarding.mesh.internal/apply-setting": "1"} {
		if got := templateOf(t, annotated(name, value), Mesh{}).Warnings; len(got) != 1 || !strings.HasPrefix(got[0], "annotation "+name+" is ") {
			t.Errorf("%s: %q gives %q", name, value, got)
		}
	}
}
