package routes

import (
	"fmt"
	"slices"
	"testing"

	networking "istio.io/api/networking/v1alpha3"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

func decode(t testing.TB, spec string, into client.Object) client.Object {
	t.Helper()
	if err := yaml.Unmarshal([]byte("{metadata: {namespace: shop, name: web}, spec: {"+spec+"}}"), into); err != nil {
		t.Fatal(err)
	}
	return into
}

func aService(t testing.TB, spec string) client.Object { return decode(t, spec, new(corev1.Service)) }

func aServiceEntry(t testing.TB, spec string) client.Object {
	entry := new(networkingv1.ServiceEntry)
	decode(t, spec, entry)
	return Trim(entry)
}

func webEntry() Entry {
	return Entry{
		Namespace: "shop", Labels: map[string]string{"group": "vms"}, Cluster: "east", Network: "pods",
		Spec: &networking.WorkloadEntry{Labels: map[string]string{"app": "web", "tier": "front"}, Ports: map[string]uint32{"http": 8080}, Locality: "eu/eu-1/rack"},
	}
}

func routesOf(objects ...client.Object) Routes {
	var table Table
	for _, object := range objects {
		table.Replace(nil, object)
	}
	return table.To(webEntry())
}

func TestTargetOfEachKindOfPort(t *testing.T) {
	for ports, want := range map[string][]uint32{
		`{name: admin, port: 90, targetPort: 9090}`: {9090},
		`{port: 90}`: {90},
		`{name: http, port: 90, targetPort: 8081}`:                                                      {8080},
		`{name: admin, port: 90, targetPort: http}`:                                                     {8080},
		`{name: http, port: 90, targetPort: missing}`:                                                   nil,
		`{name: dns, port: 53, protocol: UDP}, {name: udp-log, port: 54}, {port: 55, appProtocol: UDP}`: nil,
		`{name: udp-log, port: 54, appProtocol: tcp}`:                                                   {54},
		`{name: a, port: 53, targetPort: 1, protocol: UDP}, {name: b, port: 53, targetPort: 2}`:         {1},
		`{name: b, port: 2, targetPort: 9}, {name: a, port: 1}, {name: c, port: 9}`:                     {1, 9},
	} {
		if got := routesOf(aService(t, "selector: {app: web}, ports: ["+ports+"]")).Ports(); !slices.Equal(got, want) {
			t.Errorf("a Service with %s reaches %v, want %v", ports, got, want)
		}
	}
	for ports, want := range map[string][]uint32{
		`{name: admin, number: 90}`:                   {90},
		`{name: admin, number: 90, targetPort: 9090}`: {9090},
		`{name: http, number: 90, targetPort: 9090}`:  {8080},
		`{name: dns, number: 53, protocol: UDP}`:      nil,
		`{name: huge, number: 70000}`:                 nil,
	} {
		if got := routesOf(aServiceEntry(t, "workloadSelector: {labels: {app: web}}, ports: ["+ports+"]")).Ports(); !slices.Equal(got, want) {
			t.Errorf("a ServiceEntry with %s reaches %v, want %v", ports, got, want)
		}
	}
}

func TestWhatSelectsAnEntry(t *testing.T) {
	service := func(spec string) client.Object { return aService(t, "ports: [{port: 80}], "+spec) }
	entry := func(spec string) client.Object { return aServiceEntry(t, "ports: [{name: a, number: 80}], "+spec) }
	elsewhere := service("selector: {app: web}")
	elsewhere.SetNamespace("other")
	for what, c := range map[string]struct {
		object client.Object
		want   bool
	}{
		"two labels":           {service("selector: {app: web, tier: front}"), true},
		"one label of two":     {service("selector: {app: web, tier: back}"), false},
		"an empty value":       {service(`selector: {app: web, zone: ""}`), false},
		"the object's label":   {service("selector: {group: vms}"), true},
		"its locality":         {service("selector: {topology.kubernetes.io/region: eu, topology.kubernetes.io/zone: eu-1, topology.istio.io/subzone: rack}"), true},
		"another zone":         {service("selector: {app: web, topology.kubernetes.io/zone: eu-2}"), false},
		"cluster and network":  {service("selector: {topology.istio.io/cluster: east, topology.istio.io/network: pods}"), true},
		"no selector":          {service(""), false},
		"a headless Service":   {service("selector: {app: web}, clusterIP: None"), false},
		"an alias":             {service("selector: {app: web}, type: ExternalName, externalName: a.test"), false},
		"another namespace":    {elsewhere, false},
		"a workloadSelector":   {entry("workloadSelector: {labels: {tier: front}}"), true},
		"one for others":       {entry("workloadSelector: {labels: {tier: back}}"), false},
		"one with no labels":   {entry("workloadSelector: {}"), true},
		"endpoints of its own": {entry("endpoints: [{address: 192.0.2.1}]"), false},
	} {
		if got := len(routesOf(c.object).Ports()) > 0; got != c.want {
			t.Errorf("%s selects the entry: %t, want %t", what, got, c.want)
		}
	}
}

func TestTableFollowsChangesAndNamesWhomTheyConcern(t *testing.T) {
	var table Table
	// It has the Service's name and selector, and must outlive it.
	namesake := aServiceEntry(t, "workloadSelector: {labels: {app: web}}, ports: [{name: a, number: 1}]")
	table.Replace(nil, namesake)
	var last client.Object
	for _, step := range []struct{ spec, concerns, ports string }{
		{"selector: {app: web}, ports: [{port: 80}]", "[app=web]", "[1 80]"},
		{"selector: {app: web}, ports: [{port: 80}], type: NodePort", "[]", "[1 80]"},
		{"selector: {app: web}, ports: [{port: 81}]", "[app=web]", "[1 81]"},
		{"selector: {app: db}, ports: [{port: 81}]", "[app=web app=db]", "[1]"},
		{"selector: {tier: front, topology.kubernetes.io/region: eu}, ports: [{port: 81}]", "[app=db tier=front]", "[1 81]"},
		{"", "[tier=front]", "[1]"},
	} {
		var next client.Object
		if step.spec != "" {
			next = aService(t, step.spec)
		}
		concerns := fmt.Sprint(table.Replace(last, next))
		if ports := fmt.Sprint(table.To(webEntry()).Ports()); concerns != step.concerns || ports != step.ports {
			t.Errorf("{%s} concerns %s and leaves %s, want %s and %s", step.spec, concerns, ports, step.concerns, step.ports)
		}
		last = next
	}
	table.Replace(namesake, nil)
	if len(table.byKey) > 0 {
		t.Errorf("the table keeps %v", table.byKey)
	}
}
