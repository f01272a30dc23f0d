package boot

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"
	meshv1 "istio.io/api/mesh/v1alpha1"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"sigs.k8s.io/yaml"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab/programs"
)

// golden is one case of the tests of istioctl x workload entry configure.
type golden struct {
	group       networkingv1.WorkloadGroup
	mesh        Mesh
	environment map[string]string
	proxy       *meshv1.ProxyConfig
	hosts       []string
}

func readGolden(t *testing.T, dir string) *golden {
	t.Helper()
	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join(dir, name))
		programs.Check(t, err)
		return string(text)
	}
	g := &golden{environment: map[string]string{}, hosts: strings.Fields(read("hosts.golden"))}
	programs.Check(t, yaml.Unmarshal([]byte(read("workloadgroup.yaml")), &g.group))
	// Istio's tests hold these inputs in code: a case with a mesh config is of revision rev-1.
	g.mesh = Mesh{Revision: DefaultRevision, Namespace: "istio-system", Config: "defaultConfig: {}"}
	if _, err := os.Stat(filepath.Join(dir, "meshconfig.yaml")); !errors.Is(err, fs.ErrNotExist) {
		g.mesh.Revision, g.mesh.Config = "rev-1", read("meshconfig.yaml")
	}
	for line := range strings.Lines(read("cluster.env.golden")) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		g.environment[name] = strings.Trim(value, "'")
	}
	var config meshv1.MeshConfig
	programs.Check(t, yaml.Unmarshal([]byte(read("mesh.yaml.golden")), &config))
	g.proxy = config.GetDefaultConfig()
	return g
}

// Each step that edits what istioctl wrote is a row of docs/boot-config.md.
// Whatever is left must be equal.
func TestBootConfigAgreesWithIstioctl(t *testing.T) {
	source, err := programs.IstioSource(t.Context())
	programs.Check(t, err)
	testdata := filepath.Join(source, "istioctl/pkg/workload/testdata")
	cases := 0
	programs.Check(t, filepath.WalkDir(testdata, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "cluster.env.golden" {
			cases++
			t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) { compare(t, readGolden(t, filepath.Dir(path))) })
		}
		return err
	}))
	if cases < 3 {
		t.Errorf("%s has %d cases, and had 3", testdata, cases)
	}
}

func compare(t *testing.T, g *golden) {
	want := maps.Clone(g.environment)
	take := func(name string) string {
		value := want[name]
		delete(want, name)
		return value
	}
	differs := func(name, theirs, ours string) {
		if want[name] != theirs {
			t.Errorf("istioctl now gives %s=%q, not %q; revise docs/boot-config.md", name, want[name], theirs)
		}
		want[name] = ours
	}
	same := func(what, theirs, ours string) {
		if theirs != ours {
			t.Errorf("%s is %q for istioctl and %q for us", what, theirs, ours)
		}
	}

	template, err := NewTemplate(&g.group, g.mesh, Settings{DefaultMode: onboardingv1.Mode_MODE_TRANSPARENT})
	programs.Check(t, err)
	config := template.For(Host{Name: "host", Address: g.environment["ISTIO_SVC_IP"]})
	sidecar := config.GetSidecar()

	// Istio's start script reads these. We carry them as fields.
	same("the address", take("ISTIO_SVC_IP"), sidecar.GetAddress())
	same("the namespace", take("ISTIO_NAMESPACE"), sidecar.GetNamespace())
	same("the service", take("ISTIO_SERVICE"), sidecar.GetEnvironment()["ISTIO_META_WORKLOAD_NAME"]+"."+sidecar.GetNamespace())
	same("outbound capture", strings.Replace(take("ISTIO_SERVICE_CIDR"), "*", "0.0.0.0/0,::/0", 1), strings.Join(config.GetCapture().GetOutboundRanges(), ","))

	// Where a group declares no port, istioctl captures all but a few, and we none.
	same("istioctl's inbound capture", take("ISTIO_INBOUND_PORTS")+" less "+take("ISTIO_LOCAL_EXCLUDE_PORTS"), "* less 22,15090,15021,15020")
	if ports := config.GetCapture().GetInboundPorts(); len(ports) > 0 {
		t.Errorf("ports %v are captured, and none is declared", ports)
	}

	// The agent says where istiod is. Only its name is the plane's to give.
	address := take("CA_ADDR")
	if g.mesh.Revision != DefaultRevision {
		same("CA_ADDR", address, sidecar.GetIstiodName()+":15012")
		same("discoveryAddress", g.proxy.GetDiscoveryAddress(), sidecar.GetIstiodName()+":15012")
		same("the name in the hosts file", g.hosts[1], sidecar.GetIstiodName())
	}
	g.proxy.DiscoveryAddress = ""

	if diff := cmp.Diff(probe(g.proxy.GetReadinessProbe()), config.GetProbe(), protocmp.Transform()); diff != "" || config.GetProbe() == nil {
		t.Errorf("the probe is %v (-istioctl +ours):\n%s", config.GetProbe(), diff)
	}
	g.proxy.ReadinessProbe = nil

	// One map stands for both the proxyMetadata and the environment.
	if diff := cmp.Diff(g.proxy.GetProxyMetadata(), want); diff != "" {
		t.Errorf("istioctl's proxyMetadata is not the rest of its environment:\n%s", diff)
	}
	g.proxy.ProxyMetadata = nil

	differs("TRUST_DOMAIN", "", "cluster.local")
	differs("ISTIO_META_INTERCEPTION_MODE", "", "REDIRECT")
	var labels map[string]string
	programs.Check(t, json.Unmarshal([]byte(want["ISTIO_METAJSON_LABELS"]), &labels))
	labels["security.istio.io/tlsMode"] = "istio"
	encoded, err := json.Marshal(labels)
	programs.Check(t, err)
	want["ISTIO_METAJSON_LABELS"] = string(encoded)

	if diff := cmp.Diff(want, sidecar.GetEnvironment()); diff != "" {
		t.Errorf("the environment (-istioctl +ours):\n%s", diff)
	}
	var proxy meshv1.ProxyConfig
	programs.Check(t, json.Unmarshal([]byte(sidecar.GetProxyConfig()), &proxy))
	if diff := cmp.Diff(g.proxy, &proxy, protocmp.Transform()); diff != "" {
		t.Errorf("the proxy config (-istioctl +ours):\n%s", diff)
	}
}
