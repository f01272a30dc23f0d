package boot

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

const (
	sidecarPrefix     = "sidecar.istio.io/"
	workloadNameLabel = "service.istio.io/workload-name"
	networkVariable   = "ISTIO_META_NETWORK"
)

// injector does for a group's hosts what Istio's injector does for a pod.
// injector_test.go compares the two, and docs/boot-config.md lists where they differ.
type injector struct {
	group    *networkingv1.WorkloadGroup
	notes    map[string]string
	sidecar  *onboardingv1.Sidecar
	mesh     Mesh
	config   meshConfig
	values   injectorValues
	settings Settings
	// proxy has every layer, ProxyConfig resources too.
	proxy proxyConfig

	warnings []string
}

// ignore warns of a setting that a pod would get and a host does not.
func (in *injector) ignore(setting, why string) {
	in.warnings = append(in.warnings, fmt.Sprintf("%.120s does not apply to hosts: %.400s", setting, why))
}

// annotation returns the group's, or else the mesh-wide value for which it stands.
func (in *injector) annotation(name, meshWide string) string {
	if value, set := in.notes[name]; set {
		return value
	}
	return meshWide
}

func (in *injector) injection() (*onboardingv1.Injection, error) {
	proxyJSON, err := json.Marshal(in.proxy.fields)
	if err != nil {
		return nil, err
	}
	global := in.values.Global
	level := func(name, meshWide, levels string) string {
		value := in.annotation(sidecarPrefix+name, meshWide)
		for item := range strings.SplitSeq(value, ",") {
			// The sidecar would not start.
			if value != "" && (!onboardingv1.ValidLogLevel(value) || !slices.Contains(strings.Split(levels, ", "), item[strings.LastIndex(item, ":")+1:])) {
				in.ignore(fmt.Sprintf("the %s %.40q", name, value), "write LEVEL, or a list of SCOPE:LEVEL with commas, where the level is one of "+levels)
				return ""
			}
		}
		return value
	}
	const envoys, agents = "trace, debug, info, warning, warn, error, critical, off", "debug, info, warn, error, fatal, none"
	injection := &onboardingv1.Injection{
		ProxyConfig: string(proxyJSON), Environment: in.environment(), LogAsJson: bool(global.LogAsJSON),
		LogLevel: level("logLevel", global.Proxy.LogLevel, envoys), ComponentLogLevel: level("componentLogLevel", global.Proxy.ComponentLogLevel, envoys),
		AgentLogLevel: level("agentLogLevel", global.Logging.Level, agents),
	}
	in.chooseCA(injection)
	in.warnOfTheRest(injection.GetEnvironment())
	return injection, nil
}

func (in *injector) environment() map[string]string {
	metadata, labels := in.proxy.metadata, groupLabels(in.group)
	// As in a pod, proxyMetadata wins over these.
	env := map[string]string{}
	for _, add := range []func(map[string]string){in.addLimits, in.addCompliance, in.addAnnotations, in.addScrape, in.addTracing} {
		add(env)
	}
	maps.Copy(env, environment(in.group, in.sidecar, in.proxy, in.values))
	env["ISTIO_META_MESH_ID"] = cmp.Or(metadata["ISTIO_META_MESH_ID"], in.values.Global.MeshID, in.config.TrustDomain)
	env["ISTIO_META_WORKLOAD_NAME"] = cmp.Or(metadata["ISTIO_META_WORKLOAD_NAME"], labels[workloadNameLabel], in.group.Name)
	env[networkVariable] = cmp.Or(in.group.Spec.GetTemplate().GetNetwork(), labels[networkLabel],
		in.values.Global.Network, metadata[networkVariable], in.mesh.NamespaceNetwork)
	// Only capture rules keep HBONE from the host's other ports. A group that sets the label itself has chosen otherwise.
	if _, set := env[onboardingv1.HBONEVariable]; set && in.sidecar.GetMode() != onboardingv1.Mode_MODE_TRANSPARENT && labels[tunnelLabel] == "" {
		env[onboardingv1.HBONEVariable] = "false"
	}
	return env
}

// addLimits sizes the sidecar as its container would. Without a CPU limit, Envoy starts a worker for each core.
func (in *injector) addLimits(env map[string]string) {
	limits := in.values.Global.Proxy.Resources.Limits
	for _, name := range []string{"proxyCPU", "proxyMemory", "proxyCPULimit", "proxyMemoryLimit"} {
		if _, set := in.notes[sidecarPrefix+name]; set {
			limits.CPU, limits.Memory = in.notes[sidecarPrefix+"proxyCPULimit"], in.notes[sidecarPrefix+"proxyMemoryLimit"]
		}
	}
	for _, limit := range []struct {
		quantity  string
		variables []string
	}{{limits.CPU, []string{"ISTIO_CPU_LIMIT", "GOMAXPROCS"}}, {limits.Memory, []string{"GOMEMLIMIT"}}} {
		value, err := wholeUnits(limit.quantity)
		if err != nil {
			in.ignore(fmt.Sprintf("the proxy's resource limit %.40q", limit.quantity), "write a quantity such as 2 or 1Gi")
		}
		for _, name := range limit.variables {
			if value != "" {
				env[name] = value
			}
		}
	}
}

func (in *injector) addCompliance(env map[string]string) {
	if policy := in.values.Pilot.Env.CompliancePolicy; policy != "" {
		env["COMPLIANCE_POLICY"] = policy
		if policy == "fips-140-3" {
			env["GODEBUG"] = "fips140=only"
		}
	}
}

// readByProxy reports whether pilot-agent or istiod reads an annotation from the proxy's own metadata.
func readByProxy(name string) bool {
	return strings.HasPrefix(name, sidecarPrefix+"stats") || name == sidecarPrefix+"extraStatTags" || strings.HasPrefix(name, "resource.opentelemetry.io/")
}

func (in *injector) addAnnotations(env map[string]string) {
	all := maps.Clone(in.notes)
	maps.Copy(all, in.values.Webhook.InjectedAnnotations)
	maps.DeleteFunc(all, func(name, _ string) bool { return !readByProxy(name) })
	if len(all) > 0 {
		encoded, _ := json.Marshal(map[string]map[string]string{"ANNOTATIONS": all})
		env["ISTIO_METAJSON_POD_ANNOTATIONS"] = string(encoded)
	}
}

// addScrape has the status port serve the application's metrics beside Envoy's.
func (in *injector) addScrape(env map[string]string) {
	scrape := struct {
		Scrape string `json:"scrape"`
		Path   string `json:"path"`
		Port   string `json:"port"`
	}{in.notes["prometheus.io/scrape"], in.notes["prometheus.io/path"], in.notes["prometheus.io/port"]}
	merges, err := strconv.ParseBool(in.notes["prometheus.istio.io/merge-metrics"])
	if err != nil {
		merges = in.config.EnablePrometheusMerge == nil || bool(*in.config.EnablePrometheusMerge)
	}
	if wanted, err := strconv.ParseBool(scrape.Scrape); !merges || err == nil && !wanted || scrape.Scrape+scrape.Path+scrape.Port == "" {
		return
	}
	const first, last = 15000, 15090
	switch port, err := strconv.ParseUint(cmp.Or(scrape.Port, "80"), 10, 16); {
	case port == 15020:
	case err != nil || port == 0 || port >= first && port <= last:
		in.ignore("annotation prometheus.io/port", "name the application's own port")
	default:
		encoded, _ := json.Marshal(scrape)
		env["ISTIO_PROMETHEUS_ANNOTATIONS"] = string(encoded)
	}
}

func (in *injector) addTracing(env map[string]string) {
	const datadog = "apm.datadoghq.com/env"
	if text, set := in.notes[datadog]; set && in.values.Global.Proxy.Tracer == "datadog" {
		var variables map[string]string
		if json.Unmarshal([]byte(text), &variables) != nil || checkVariables(variables) != nil {
			in.ignore("annotation "+datadog, "write a JSON object of variables, each with a string as its value")
		} else {
			maps.Copy(env, variables)
		}
	}
	for _, provider := range in.config.ExtensionProviders {
		if provider.OpenTelemetry.Enrichment != "OTEL_SEMANTIC_CONVENTIONS" {
			continue
		}
		const prefix = "resource.opentelemetry.io/"
		attributes := "service.namespace=" + cmp.Or(in.notes[prefix+"service.namespace"], in.group.Namespace)
		if version := cmp.Or(in.notes[prefix+"service.version"], groupLabels(in.group)["app.kubernetes.io/version"]); version != "" {
			attributes += ",service.version=" + version
		}
		env[otelVariable] = attributes + ",service.instance.id=" + cmp.Or(in.notes[prefix+"service.instance.id"],
			in.group.Namespace+"."+hostName+"."+in.group.Name)
	}
}

// Template.For fills in hostName.
const otelVariable, hostName = "OTEL_RESOURCE_ATTRIBUTES", "$(POD_NAME)"

var hostPattern = regexp.MustCompile(`^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$`)

// chooseCA has the sidecar ask the CA that pods ask, through the tunnel unless hosts reach it themselves.
func (in *injector) chooseCA(injection *onboardingv1.Injection) {
	address := in.values.Global.CAAddress
	if address == "" || address == in.sidecar.GetIstiodName()+":15012" || injection.GetEnvironment()["CA_ADDR"] != "" {
		return
	}
	host, port, err := net.SplitHostPort(address)
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	_, notIP := netip.ParseAddr(host)
	labels := strings.Split(host, ".")
	inCluster := len(labels) < 3 || slices.Contains(labels, "svc")
	setting := "global.caAddress " + address
	switch _, badPort := parsePort(port); {
	case err != nil || badPort != nil || notIP != nil && !hostPattern.MatchString(host):
		in.ignore(setting, "write it as HOST:PORT")
	case strings.HasSuffix(host, ".googleapis.com"):
		in.ignore(setting, "Google's CA does not take a host's token, so hosts ask istiod")
	case port == "15010":
		in.ignore(setting, "a host's token must not travel without TLS, so hosts ask istiod")
	case notIP == nil && in.sidecar.GetIstiodAddress() == "":
		in.warnings = append(in.warnings,
			setting+" has no name, so hosts dial it directly and not through the tunnel; give it a DNS name if they have no route to it")
		fallthrough
	case notIP == nil, !inCluster && in.sidecar.GetIstiodAddress() != "":
		injection.Environment["CA_ADDR"] = address
	default:
		injection.TunneledCa = host
	}
}

// capture is the group's, with the mesh-wide values where the group has no annotation.
func (in *injector) capture(declared []uint32) (*onboardingv1.Capture, error) {
	proxy, notes := in.values.Global.Proxy, maps.Clone(in.notes)
	for _, each := range []struct {
		annotation, name string
		value            string
	}{
		{"includeOutboundIPRanges", "includeIPRanges", proxy.IncludeIPRanges}, {"excludeOutboundIPRanges", "excludeIPRanges", proxy.ExcludeIPRanges},
		{"includeInboundPorts", "includeInboundPorts", proxy.IncludeInboundPorts}, {"excludeInboundPorts", "excludeInboundPorts", proxy.ExcludeInboundPorts},
		{"includeOutboundPorts", "includeOutboundPorts", proxy.IncludeOutboundPorts},
		{"excludeOutboundPorts", "excludeOutboundPorts", proxy.ExcludeOutboundPorts},
	} {
		name := trafficPrefix + each.annotation
		if _, set := notes[name]; set {
			continue
		}
		if _, err := capture(map[string]string{name: each.value}, nil); err != nil {
			in.ignore("global.proxy."+each.name, strings.TrimPrefix(err.Error(), "annotation "+name+": "))
			continue
		}
		notes[name] = each.value
	}
	settings, err := capture(notes, declared)
	if err != nil {
		return nil, err
	}
	settings.OutboundListenPort, settings.InboundListenPort = in.listenPort("proxyListenPort", in.config.ProxyListenPort),
		in.listenPort("proxyInboundListenPort", in.config.ProxyInboundListenPort)
	in.warnOfRegistryOnly(settings)
	return settings, nil
}

// listenPort returns 0 for Istio's usual port.
func (in *injector) listenPort(field string, number json.Number) uint32 {
	port, err := parsePort(number.String())
	if err != nil && number != "" && number != "0" {
		in.ignore("the mesh config's "+field, "write a port from 1 to 65535")
	}
	return port
}
