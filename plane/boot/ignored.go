package boot

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/externalworkload"
)

// warnOfTheRest names each setting that pods get and that the injector type has not passed on.
func (in *injector) warnOfTheRest(env map[string]string) {
	in.warnOfValues()
	in.warnOfTemplates()
	in.warnOfProxyConfig()
	in.warnings = append(in.warnings, ownAnnotationWarnings(in.notes)...)
	for _, name := range slices.Sorted(maps.Keys(in.notes)) {
		if why := whyIgnored(name); why != "" {
			in.ignore("annotation "+name, why)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(in.proxy.metadata)) {
		switch value := in.proxy.metadata[name]; {
		case name == "ISTIO_META_DNS_CAPTURE", name == onboardingv1.HBONEVariable, name == "CLOUD_PLATFORM" && value == "none":
		case onboardingv1.ReservedVariable(name), slices.Contains([]string{"POD_NAME", "INSTANCE_IP", "ISTIOD_SAN"}, name):
			in.ignore("the proxy's variable "+name, "only the agent sets it")
		case env[name] != value:
			in.ignore("the proxy's variable "+name, "the WorkloadGroup and the plane decide it")
		}
	}
}

func (in *injector) warnOfValues() {
	global := in.values.Global
	for _, each := range []struct {
		set          bool
		setting, why string
	}{
		{in.values.unreadable != "", "the value " + in.values.unreadable, "give it the type that it has in Istio's chart"},
		{in.config.unreadable != "", "the mesh config's " + in.config.unreadable, "give it the type that it has in Istio's MeshConfig"},
		{global.CAName == "GkeWorkloadCertificate", "global.caName", "only GKE's nodes have those certificates, so hosts ask istiod"},
		{global.PilotCertProvider != "" && global.PilotCertProvider != "istiod", "global.pilotCertProvider", "hosts verify istiod by the mesh roots"},
		{bool(global.MountMTLSCerts), "global.mountMtlsCerts", "a host has no Secret to mount"},
		{global.SDS.Token.Audience != "" &&
			global.SDS.Token.Audience != "istio-ca", "global.sds.token.aud", "their tokens have the audience istio-ca; add it to istiod's TOKEN_AUDIENCES"},
		{global.STS.ServicePort != "" && global.STS.ServicePort != "0", "global.sts.servicePort", "a host's sidecar exchanges no tokens"},
		{global.Proxy.OutlierLogPath != "", "global.proxy.outlierLogPath", "the cluster chooses no path on a host"},
		{global.Proxy.Tracer == "lightstep", "the Secret lightstep.cacert of global.proxy.tracer", "a host has no Secret to mount"},
		{in.config.RootNamespace != "" && in.config.RootNamespace != in.mesh.Namespace && in.config.RootNamespace != in.group.Namespace,
			"any ProxyConfig resource in the mesh's rootNamespace", "the plane reads those of Istio's namespace and of the group's only"},
	} {
		if each.set {
			in.ignore(each.setting, each.why)
		}
	}
	if due := in.mesh.PodsRevision; due != "" {
		in.warnings = append(in.warnings, "the namespace's pods get revision "+due+" of Istio, but the group's hosts run "+in.mesh.Revision+
			" and stay on it; label the WorkloadGroup with "+revisionLabel+" and the one that you want, which restarts their sidecars in turn")
	}
}

func (in *injector) warnOfTemplates() {
	names := strings.Fields(strings.ReplaceAll(in.notes[templatesAnnotation], ",", " "))
	if len(names) == 0 {
		names = in.values.Webhook.DefaultTemplates
	}
	if len(names) == 0 {
		names = []string{"sidecar"}
	}
	for _, name := range names {
		_, custom := in.values.Webhook.Templates[name]
		if custom || name != "sidecar" && (name != "grpc-agent" || in.sidecar.GetMode() != onboardingv1.Mode_MODE_PROXYLESS) {
			in.ignore("the injection template "+name, "the plane runs no templates; put its variables in proxyMetadata")
		}
	}
}

func (in *injector) warnOfProxyConfig() {
	for _, skipped := range in.proxy.skipped {
		in.ignore(skipped[0], skipped[1])
	}
	for _, field := range []struct{ name, usual, why string }{
		{"binaryPath", `"/usr/local/bin/envoy"`, "the agent chooses every path"},
		{"configPath", `"./etc/istio/proxy"`, "the agent chooses every path"},
		{"customConfigFile", `""`, "the agent chooses every path"},
		{"proxyBootstrapTemplatePath", `""`, "the agent chooses every path"},
		{"proxyAdminPort", "15000", "set sidecar.adminPort on the host"},
		{"statusPort", "15020", "set sidecar.statusPort on the host"},
	} {
		if value, set := in.proxy.fields[field.name]; set && string(value) != field.usual {
			in.ignore("the proxy config's "+field.name, field.why)
		}
	}
	var mode string
	if _, chosen := in.notes[interceptionAnnotation]; !chosen && json.Unmarshal(in.proxy.fields["interceptionMode"], &mode) == nil && mode != "REDIRECT" {
		in.ignore("the proxy config's interceptionMode "+mode, "choose REDIRECT or NONE with the group's annotation "+interceptionAnnotation)
	}
}

// whyIgnored is empty for an annotation that applies, that is not for the proxy, or that only shapes a pod.
func whyIgnored(name string) string {
	domain, key, _ := strings.Cut(name, "/")
	switch domain {
	case "sidecar.istio.io":
		if readByProxy(name) || slices.Contains([]string{
			"interceptionMode", "logLevel", "componentLogLevel", "agentLogLevel", "proxyImage", "proxyImageType", "proxyCPU", "proxyMemory",
			"proxyCPULimit", "proxyMemoryLimit", "inject", "nativeSidecar", "rewriteAppHTTPProbers", "capNetBindService", "status",
		}, key) {
			return ""
		}
	case "traffic.sidecar.istio.io":
		if slices.Contains([]string{
			"includeInboundPorts", "excludeInboundPorts", "includeOutboundIPRanges", "excludeOutboundIPRanges",
			"includeOutboundPorts", "excludeOutboundPorts", "excludeInterfaces", "kubevirtInterfaces",
		}, key) {
			return ""
		}
	case "status.sidecar.istio.io":
		return "set sidecar.statusPort on the host"
	case "prometheus.istio.io":
		if key == "merge-metrics" {
			return ""
		}
	case "proxy.istio.io":
		if key != "overrides" {
			return ""
		}
	default:
		return ""
	}
	return "a host's sidecar has no such setting; remove it, or correct it if it is misspelt"
}

// ownAnnotationWarnings names this project's annotations that have no effect as they are written.
func ownAnnotationWarnings(notes map[string]string) (warnings []string) {
	known := []string{onboardingv1.DefaultsAnnotation, shortNamesAnnotation, hostLabelsAnnotation, ApplyAnnotation, maxWeightAnnotation, dnsDomainAnnotation,
		maxUnavailableAnnotation, maxSilenceAnnotation, drainLimitAnnotation}
	if _, warning := maxUnavailable(notes[maxUnavailableAnnotation]); warning != "" {
		warnings = append(warnings, warning)
	}
	if _, warning := drainLimit(notes[drainLimitAnnotation]); warning != "" {
		warnings = append(warnings, warning)
	}
	if _, warning := maxSilence(notes[maxSilenceAnnotation]); warning != "" {
		warnings = append(warnings, warning)
	}
	for _, name := range slices.Sorted(maps.Keys(notes)) {
		switch {
		case name == maxWeightAnnotation && weightLimit(notes) == 0:
			warnings = append(warnings, fmt.Sprintf("annotation %s is %.40q; write a whole number from 1 to %d", name, notes[name], onboardingv1.MaxWeight))
		case name == dnsDomainAnnotation && dnsDomain(notes) == "":
			warnings = append(warnings, fmt.Sprintf("annotation %s is %.80q; write a domain with no wildcard, such as vms.example.com", name, notes[name]))
		case strings.HasPrefix(name, "onboarding.mesh.internal/") && !slices.Contains(known, name) && name != externalworkload.SourceAnnotation:
			warnings = append(warnings, fmt.Sprintf("annotation %.120s is unknown; a group can have %s", name, strings.Join(known, ", ")))
		}
	}
	return warnings
}

// warnOfRegistryOnly is quiet once the group has said which calls are not the mesh's.
func (in *injector) warnOfRegistryOnly(settings *onboardingv1.Capture) {
	_, chosen := in.notes[trafficPrefix+"includeOutboundIPRanges"]
	if in.config.OutboundTrafficPolicy.Mode == "REGISTRY_ONLY" && !chosen && slices.Contains(settings.GetOutboundRanges(), "0.0.0.0/0") {
		in.warnings = append(in.warnings,
			"the mesh's outboundTrafficPolicy is REGISTRY_ONLY, which cuts every program of the host off from servers outside the mesh, "+
				"such as package mirrors; add ServiceEntries or set capture.includeUsers on the host, and then annotate the group with "+
				trafficPrefix+`includeOutboundIPRanges: "*", or list only the mesh's ranges there`)
	}
}
