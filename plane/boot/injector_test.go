package boot

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"google.golang.org/protobuf/proto"
	meshv1 "istio.io/api/mesh/v1alpha1"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/sidecar/account"
	"mesh.internal/onboarding/sidecar/bootfiles"
	"mesh.internal/onboarding/sidecar/configdump"
	"mesh.internal/onboarding/sidecar/versions"
)

// settings is what a proxy gets, by names such as "env NAME", "arg --flag" or "mount PATH".
type settings map[string]string

// podsOnly are the differences that need no warning. docs/boot-config.md lists them for users.
func podsOnly() map[string]string {
	return map[string]string{
		`env (ISTIO_META_(OWNER|NODE_NAME|APP_CONTAINERS)|ISTIO_KUBE_APP_PROBERS|REWRITE_PROBE_LEGACY_LOCALHOST_DESTINATION)`: "a host has no node, containers or kubelet",
		`env PILOT_CERT_PROVIDER`: "the agent names the file of the roots",
		`mount /var/run/secrets/(workload-spiffe-uds|credential-uds|workload-spiffe-credentials)`:      "they are empty unless a pod mounts something there",
		`mount (/var/run/secrets/(istio|istio/crl|tokens)|/var/lib/istio/data|/etc/istio/(proxy|pod))`: "the agent and the sidecar's unit provide them",
	}
}

// hostsOnly are the variables by which the agent runs a sidecar outside a pod.
const hostsOnly = `env (PATH|ISTIOD_SAN|(XDS|CA)_ROOT_CA|PROV_CERT|OUTPUT_CERTS|GRPC_XDS_BOOTSTRAP|PROXY_XDS_DEBUG_VIA_AGENT|CANONICAL_\w+|DNS_PROXY_ADDR|ISTIO_META_DNS_CAPTURE|ISTIO_METAJSON_DNS\w*)|arg --profiling`

// The real injector, in a real istiod, is the judge of what the agent's own code would start.
func TestHostGetsWhatTheInjectorGivesAPod(t *testing.T) {
	c := cluster.ForTest(t, cluster.Options{})
	programs.Check(t, c.CreateNamespace(t.Context(), "shop"))
	istiod, err := c.StartIstiod(t.Context(), cluster.IstiodOptions{Env: []string{"INJECT_ENABLED=true"}})
	programs.Check(t, err)
	source := NewSource(Cluster{Reader: c.Client}, cluster.IstioNamespace, Settings{DefaultMode: onboardingv1.Mode_MODE_TRANSPARENT, AllowedImages: []string{"allowed.example/team"}})
	var needed []string
	for i, each := range injectorCases() {
		t.Run(each.name, func(t *testing.T) {
			// These show when istiod has read both of its ConfigMaps.
			mark := fmt.Sprintf(`{"meshConfig": {"defaultConfig": {"proxyMetadata": {"CASE": "%d"}}}, "sidecarInjectorWebhook": {"injectedAnnotations": {"case": "%[1]d"}}}`, i)
			programs.Check(t, c.ConfigureIstio(t.Context(), cluster.IstiodOptions{Values: merged(t, each.values, mark), Tag: each.tag}))
			objects, err := cluster.Decode(each.resources)
			programs.Check(t, err)
			programs.Check(t, c.ApplyObjects(t.Context(), "shop", objects...))
			group := groupOf(t, fmt.Sprintf("metadata: {labels: {app: web, %s}, annotations: {%s}}, template: {serviceAccount: web, ports: {http: 8080}}", each.labels, each.annotations))
			group.UID = types.UID(each.name)
			template, err := source.Template(t.Context(), group)
			programs.Check(t, err)

			var pods settings
			programs.Check(t, process.Await(t.Context(), func(ctx context.Context) error {
				pod, err := injectPod(ctx, istiod.Injector, group)
				if err != nil {
					return err
				}
				pods = ofPod(t, pod)
				if pods["env CASE"] != fmt.Sprint(i) || pod.Annotations["case"] != fmt.Sprint(i) || !strings.Contains(fmt.Sprint(pods), each.shows) {
					return fmt.Errorf("the pod does not show case %d and %q: %v", i, each.shows, pods)
				}
				return nil
			}))
			needed = append(needed, each.compare(t, pods, ofHost(t, template), template.Warnings)...)
			for _, object := range objects {
				programs.Check(t, c.Client.Delete(t.Context(), object))
			}
		})
	}
	for pattern := range podsOnly() {
		if !slices.Contains(needed, pattern) {
			t.Errorf("no pod differs by %s; take it off the list", pattern)
		}
	}
}

// compare fails for any difference that is neither listed nor warned of, and returns the lines of the list that it used.
func (c injectorCase) compare(t *testing.T, pod, host settings, warnings []string) (listed []string) {
	matches := func(pattern, name string) bool { return regexp.MustCompile(`^(` + pattern + `)$`).MatchString(name) }
	all := maps.Clone(pod)
	maps.Copy(all, host)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		patterns := slices.DeleteFunc(slices.Collect(maps.Keys(podsOnly())), func(pattern string) bool { return !matches(pattern, name) })
		switch {
		case pod[name] == host[name], pod[name] == "" && matches(hostsOnly, name), c.differs != "" && matches(c.differs, name):
		case host[name] == "" && len(patterns) > 0:
			listed = append(listed, patterns...)
		default:
			t.Errorf("%s: a pod gets %q, and a host %q", name, pod[name], host[name])
		}
	}
	if c.differs != "" && len(c.warns) == 0 || len(warnings) != len(c.warns) {
		t.Errorf("the warnings are %q, want one for each of %q", warnings, c.warns)
	}
	for _, setting := range c.warns {
		if !strings.Contains(strings.Join(warnings, "\n"), setting) {
			t.Errorf("no warning names %s: %q", setting, warnings)
		}
	}
	return listed
}

func injectPod(ctx context.Context, url string, group *networkingv1.WorkloadGroup) (*corev1.Pod, error) {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: group.Namespace, Name: "web-1", GenerateName: "web-", Labels: groupLabels(group), Annotations: annotations(group),
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: group.Name, Controller: new(true)}},
		},
		Spec: corev1.PodSpec{ServiceAccountName: "web", Containers: []corev1.Container{{
			Name: group.Name, Image: "web", Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: 8080, Protocol: corev1.ProtocolTCP}},
		}}},
	}
	original, _ := json.Marshal(pod)
	review := admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"},
		Request:  &admissionv1.AdmissionRequest{Namespace: pod.Namespace, Object: runtime.RawExtension{Raw: original}},
	}
	body, _ := json.Marshal(review)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	if err := json.NewDecoder(reply.Body).Decode(&review); err != nil {
		return nil, err
	}
	patch, err := jsonpatch.DecodePatch(review.Response.Patch)
	if err != nil || len(patch) == 0 {
		return nil, fmt.Errorf("the injector says %v", review.Response.Result)
	}
	injected, err := patch.Apply(original)
	if err != nil {
		return nil, err
	}
	pod = new(corev1.Pod)
	return pod, json.Unmarshal(injected, pod)
}

const hostAddress = "192.0.2.7"

func ofPod(t *testing.T, pod *corev1.Pod) settings {
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	proxy := containers[slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == "istio-proxy" })]
	// This is what the kubelet would fill in. A limit that is not set stands for the whole machine.
	fields := map[string]string{
		"metadata.name": pod.Name, "metadata.namespace": pod.Namespace, "spec.serviceAccountName": pod.Spec.ServiceAccountName,
		"status.podIP": hostAddress, "status.hostIP": hostAddress, "spec.nodeName": "node",
	}
	for name, limit := range proxy.Resources.Limits {
		fields["limits."+string(name)] = fmt.Sprint(limit.Value())
	}
	expand := strings.NewReplacer("$(POD_NAME)", pod.Name, "$(POD_NAMESPACE)", pod.Namespace).Replace
	got := settings{"image": proxy.Image}
	for _, variable := range proxy.Env {
		value := expand(variable.Value)
		if from := variable.ValueFrom; from != nil {
			value = fields[cmp.Or(from.FieldRef, new(corev1.ObjectFieldSelector)).FieldPath+cmp.Or(from.ResourceFieldRef, new(corev1.ResourceFieldSelector)).Resource]
		}
		got["env "+variable.Name] = value
	}
	if got["env CA_ADDR"] == "istiod.istio-system.svc:15012" {
		delete(got, "env CA_ADDR")
	}
	for _, mount := range proxy.VolumeMounts {
		got["mount "+mount.MountPath] = mount.Name
	}
	for name, value := range pod.Labels {
		got["label "+name] = value
	}
	// istiod gives every proxy this label, from its network.
	delete(got, "label "+networkLabel)
	for name, value := range pod.Annotations {
		if strings.Contains(name, "/stats") || strings.HasSuffix(name, "Tags") || strings.HasPrefix(name, "resource.") {
			got["annotation "+name] = value
		}
	}
	got.addCommand(t, strings.Fields(strings.ReplaceAll(expand(strings.Join(proxy.Args, " ")), "--domain ", "--domain=")))
	if i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == "istio-init" }); i >= 0 {
		for pair := range slices.Chunk(containers[i].Args[1:], 2) {
			// The agent chooses the account, and spares the sidecar's own ports.
			if len(pair[0]) == 2 && pair[0] != "-u" && pair[0] != "-m" {
				got.addList("capture "+pair[0], slices.DeleteFunc(strings.Split(pair[1], ","), func(item string) bool { return item == "15090" || item == "15021" || item == "15020" }))
			}
		}
	}
	return got
}

func ofHost(t *testing.T, template *Template) settings {
	config := template.For(Host{Name: "web-1", Address: hostAddress})
	launch, err := bootfiles.New("/state", bootfiles.Local{StatusPort: 15020, AdminPort: 15000}, account.Account{}).Launch(config, versions.Sidecar{}, true)
	programs.Check(t, err)
	got := settings{"image": template.Image.Reference}
	for _, variable := range launch.Env {
		name, value, _ := strings.Cut(variable, "=")
		got["env "+name] = value
	}
	if name := config.GetInjection().GetTunneledCa(); name != "" {
		got["env CA_ADDR"] = name + ":443"
	}
	var labels map[string]string
	var metadata struct{ Annotations map[string]string }
	programs.Check(t, json.Unmarshal([]byte(got.take("env ISTIO_METAJSON_LABELS")), &labels))
	programs.Check(t, json.Unmarshal([]byte(cmp.Or(got.take("env ISTIO_METAJSON_POD_ANNOTATIONS"), "{}")), &metadata))
	// Callers read this label from the entry.
	if status, _ := template.EntryStatus(&onboardingv1.HostState{Sidecar: &onboardingv1.SidecarState{Hbone: true}}, registration.EntryStatus{}, false); status.HBONE {
		labels[tunnelLabel] = "http"
	}
	delete(labels, networkLabel)
	for name, value := range labels {
		got["label "+name] = value
	}
	for name, value := range metadata.Annotations {
		got["annotation "+name] = value
	}
	got.addCommand(t, launch.Args)
	if rules := config.GetCapture(); config.GetSidecar().GetMode() == onboardingv1.Mode_MODE_TRANSPARENT {
		ports := func(list ...uint32) []string { return strings.Fields(strings.Trim(fmt.Sprint(list), "[]")) }
		inbound := []string{"*"}
		if rules.GetOnlyInboundPorts() {
			inbound = ports(rules.GetInboundPorts()...)
		}
		for flag, list := range map[string][]string{
			"-p": ports(cmp.Or(rules.GetOutboundListenPort(), 15001)), "-z": ports(cmp.Or(rules.GetInboundListenPort(), 15006)),
			"-i": strings.Fields(strings.Replace(strings.Join(rules.GetOutboundRanges(), " "), "0.0.0.0/0 ::/0", "*", 1)), "-x": rules.GetExcludeOutboundRanges(),
			"-b": inbound, "-d": ports(rules.GetExcludeInboundPorts()...), "-q": ports(rules.GetOutboundPorts()...), "-o": ports(rules.GetExcludeOutboundPorts()...),
			"-k": rules.GetVirtualInterfaces(), "-c": rules.GetExcludeInterfaces(),
		} {
			got.addList("capture "+flag, list)
		}
	}
	return got
}

func (s settings) take(name string) string {
	defer delete(s, name)
	return s[name]
}

func (s settings) addList(name string, items []string) {
	s[name] = strings.Join(slices.Sorted(slices.Values(items)), ",")
}

// addCommand adds the arguments, and takes apart the variables that hold JSON.
func (s settings) addCommand(t *testing.T, args []string) {
	for _, arg := range args {
		name, value, _ := strings.Cut(arg, "=")
		s["arg "+name] = cmp.Or(value, "set")
	}
	s["env ISTIO_META_POD_PORTS"] = strings.Join(strings.Fields(s["env ISTIO_META_POD_PORTS"]), "")
	var config meshv1.ProxyConfig
	programs.Check(t, json.Unmarshal([]byte(s.take("env PROXY_CONFIG")), &config))
	// The variables are compared one by one, and the agent chooses the addresses and paths.
	config.ProxyMetadata, config.DiscoveryAddress, config.ConfigPath, config.BinaryPath, config.ProxyBootstrapTemplatePath = nil, "", "", "", ""
	// The injector leaves out Istio's defaults.
	config.StatusPort, config.ProxyAdminPort = cmp.Or(config.GetStatusPort(), 15020), cmp.Or(config.GetProxyAdminPort(), 15000)
	if matcher := config.GetProxyStatsMatcher(); matcher != nil {
		// The agent adds the counts of rejected configuration and of requests in flight.
		matcher.InclusionRegexps = slices.DeleteFunc(matcher.GetInclusionRegexps(), func(text string) bool { return text == configdump.ExtraStats || text == configdump.RequestStats })
		if proto.Size(matcher) == 0 {
			config.ProxyStatsMatcher = nil
		}
	}
	encoded, _ := json.Marshal(&config)
	var fields map[string]json.RawMessage
	programs.Check(t, json.Unmarshal(encoded, &fields))
	for name, value := range fields {
		s["config "+name] = string(value)
	}
}
