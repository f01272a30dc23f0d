// Package boot computes a host's boot config from the live cluster, and mints its mesh token.
package boot

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/naming"
)

const (
	proxyConfigAnnotation  = "proxy.istio.io/config"
	interceptionAnnotation = "sidecar.istio.io/interceptionMode"
	shortNamesAnnotation   = "onboarding.mesh.internal/short-names"
	templatesAnnotation    = "inject.istio.io/templates"
)

// Settings are the plane's own choices.
type Settings struct {
	DefaultMode      onboardingv1.Mode
	PropagationDelay time.Duration
	// IstiodAddresses gives, by revision, where sidecars dial istiod. The others use the tunnel.
	IstiodAddresses map[string]string
}

// Template is the part of a boot config that a group's hosts share.
type Template struct {
	group        *networkingv1.WorkloadGroup
	config       *onboardingv1.BootConfig
	digest       string
	variableSize int

	// Cluster and ClusterNetwork are istiod's names for the cluster and its network.
	Cluster, ClusterNetwork string

	Image    Image
	Warnings []string
}

// Revision is the group's revision of Istio.
func (t *Template) Revision() string { return t.config.GetSidecar().GetRevision() }

// TrustDomain is that of the group's SPIFFE ids.
func (t *Template) TrustDomain() string { return t.config.GetSidecar().GetTrustDomain() }

// NewTemplate computes a group's template, or says which setting is not valid.
func NewTemplate(group *networkingv1.WorkloadGroup, mesh Mesh, settings Settings) (*Template, error) {
	notes := annotations(group)
	mode, err := modeOf(notes, settings.DefaultMode)
	if err != nil {
		return nil, err
	}
	defaults, err := defaultsOf(notes)
	if err != nil {
		return nil, err
	}
	shortNames, err := shortNamesOf(notes)
	if err != nil {
		return nil, err
	}
	config, err := mesh.config()
	if err != nil {
		return nil, err
	}
	values, err := mesh.values()
	if err != nil {
		return nil, err
	}
	proxy := proxyConfig{fields: map[string]json.RawMessage{}, metadata: map[string]string{}}
	if err := proxy.overlay(config.DefaultConfig); err != nil {
		return nil, fmt.Errorf("defaultConfig of the mesh config is not valid: %w", err)
	}
	for _, layer := range []map[string]string{group.Annotations, group.Spec.GetMetadata().GetAnnotations()} {
		if err := proxy.overlay([]byte(layer[proxyConfigAnnotation])); err != nil {
			return nil, fmt.Errorf("annotation %s is not valid: %w", proxyConfigAnnotation, err)
		}
	}
	proxyJSON, err := json.Marshal(proxy.fields)
	if err != nil {
		return nil, err
	}
	sidecar := &onboardingv1.Sidecar{
		Mode:           mode,
		Revision:       mesh.Revision,
		Namespace:      group.Namespace,
		ServiceAccount: ServiceAccount(group),
		TrustDomain:    config.TrustDomain,
		ClusterDomain:  cmp.Or(values.Global.Proxy.ClusterDomain, "cluster.local"),
		IstiodName:     Revised("istiod", mesh.Revision) + "." + mesh.Namespace + ".svc",
		IstiodAddress:  settings.IstiodAddresses[mesh.Revision],
		ProxyConfig:    string(proxyJSON),
		Defaults:       defaults,
	}
	sidecar.Environment = environment(group, sidecar, proxy, values)
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(sidecar)
	if err != nil {
		return nil, err
	}
	if len(encoded) > maxSidecarSize {
		return nil, fmt.Errorf("the proxy config and labels take %d bytes; the limit is %d", len(encoded), maxSidecarSize)
	}
	size := variableSize(sidecar)
	if err := checkVariable(size, "labels"); err != nil {
		return nil, err
	}
	// Istio reads the variable in this way too, and takes anything else for false.
	dnsCapture, _ := strconv.ParseBool(proxy.metadata["ISTIO_META_DNS_CAPTURE"])
	template := &Template{
		group: group, variableSize: size,
		config: &onboardingv1.BootConfig{
			Sidecar: sidecar, Probe: probe(group.Spec.GetProbe()), PropagationDelay: durationpb.New(settings.PropagationDelay),
			ShortNames: shortNames, DnsCapture: dnsCapture,
		},
		digest: naming.Hash(fmt.Appendf(encoded, "%q", notes[hostLabelsAnnotation]), 32),
		Image:  values.image(), Cluster: values.clusterID(), ClusterNetwork: mesh.network(values),
	}
	if warning := mesh.gatewayWarning(group.Spec.GetTemplate().GetNetwork(), values); warning != "" {
		template.Warnings = append(template.Warnings, warning)
	}
	switch declared := declaredPorts(group.Spec.GetTemplate().GetPorts()); mode {
	case onboardingv1.Mode_MODE_TRANSPARENT:
		if template.config.Capture, err = capture(notes, declared); err != nil {
			return nil, err
		}
	case onboardingv1.Mode_MODE_EXPLICIT:
		template.config.Capture = arrivals(declared)
	default:
	}
	return template, nil
}

func modeOf(annotations map[string]string, fallback onboardingv1.Mode) (onboardingv1.Mode, error) {
	if slices.Contains(strings.Fields(strings.ReplaceAll(annotations[templatesAnnotation], ",", " ")), "grpc-agent") {
		return onboardingv1.Mode_MODE_PROXYLESS, nil
	}
	switch value := annotations[interceptionAnnotation]; value {
	case "":
		return fallback, nil
	case "NONE":
		return onboardingv1.Mode_MODE_EXPLICIT, nil
	case "REDIRECT":
		return onboardingv1.Mode_MODE_TRANSPARENT, nil
	default:
		return 0, fmt.Errorf("annotation %s is %q; use REDIRECT or NONE", interceptionAnnotation, value)
	}
}

func shortNamesOf(annotations map[string]string) (bool, error) {
	value := cmp.Or(annotations[shortNamesAnnotation], "false")
	if value != "true" && value != "false" {
		return false, fmt.Errorf(`annotation %s is %.40q; use "true" or "false"`, shortNamesAnnotation, value)
	}
	return value == "true", nil
}

// Host is what sets one host's boot config apart.
type Host struct {
	Name, Address string
	// Labels are those that HostLabels accepted.
	Labels  map[string]string
	Package *onboardingv1.Package
	// Release names the rollout's target, if the host is to run it.
	Release string
	// RoutedPorts are those to which the mesh sends requests, in ascending order.
	RoutedPorts []uint32
}

// Generation names the group's settings together with a release.
func (t *Template) Generation(release string) string {
	return naming.Hash([]byte(t.digest+release), 12)
}

// For returns a host's boot config, less the mesh roots.
func (t *Template) For(host Host) *onboardingv1.BootConfig {
	config := proto.CloneOf(t.config)
	sidecar := config.GetSidecar()
	sidecar.Name, sidecar.Address, sidecar.Package = host.Name, host.Address, host.Package
	sidecar.Generation = t.Generation(host.Release)
	maps.Copy(sidecar.GetEnvironment(), labelEnvironment(Labels(t.group, host.Labels)))
	if config.GetCapture() != nil {
		config.Capture.RoutedPorts = host.RoutedPorts[:min(len(host.RoutedPorts), maxRoutedPorts)]
	}
	return config
}
