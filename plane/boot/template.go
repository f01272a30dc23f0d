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
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/kube/naming"
)

const (
	proxyConfigAnnotation  = "proxy.istio.io/config"
	interceptionAnnotation = "sidecar.istio.io/interceptionMode"
	shortNamesAnnotation   = "onboarding.mesh.internal/short-names"
	// ApplyAnnotation with a new value makes a new generation, which replaces the sidecars whose settings wait.
	ApplyAnnotation     = "onboarding.mesh.internal/apply-settings"
	templatesAnnotation = "inject.istio.io/templates"
)

// Settings are the plane's own choices.
type Settings struct {
	DefaultMode      onboardingv1.Mode
	PropagationDelay time.Duration
	// IstiodAddresses gives, by revision, where sidecars dial istiod. The others use the tunnel.
	IstiodAddresses map[string]string
	// AllowedImages are the registries and paths, beside the mesh's own, from which a group may name a proxy image.
	AllowedImages []string
}

// Template is the part of a boot config that a group's hosts share.
type Template struct {
	group        *networkingv1.WorkloadGroup
	config       *onboardingv1.BootConfig
	digest       string
	variableSize int
	probeDigest  string
	inputs       func() string
	// uninjected is for a sidecar that has no injection yet, whose traffic must go on as it does.
	uninjected struct {
		capture    *onboardingv1.Capture
		dnsCapture bool
	}
	// ambient says that the mesh may have callers with no sidecar.
	ambient bool
	// explicit is set in transparent mode.
	explicit func() (*Template, error)

	// Cluster and ClusterNetwork are istiod's names for the cluster and its network.
	Cluster, ClusterNetwork string

	// Image is the group's proxy image, and MeshImage that of the control plane's own version.
	Image, MeshImage Image
	// Warnings name what will not work as it does for a pod.
	Warnings []string
}

// Revision is the group's revision of Istio.
func (t *Template) Revision() string { return t.config.GetSidecar().GetRevision() }

// TrustDomain is that of the group's SPIFFE ids.
func (t *Template) TrustDomain() string { return t.config.GetSidecar().GetTrustDomain() }

// ServiceAccount is that of the group's hosts.
func (t *Template) ServiceAccount() string { return t.config.GetSidecar().GetServiceAccount() }

// Proxyless reports whether the group's hosts run no Envoy.
func (t *Template) Proxyless() bool {
	return t.config.GetSidecar().GetMode() == onboardingv1.Mode_MODE_PROXYLESS
}

// NewTemplate computes a group's template, or says which setting is not valid.
func NewTemplate(group *networkingv1.WorkloadGroup, mesh Mesh, settings Settings) (*Template, error) {
	mode, err := modeOf(annotations(group), settings.DefaultMode)
	if err != nil {
		return nil, err
	}
	template, err := newTemplate(group, mesh, settings, mode)
	if err == nil && mode == onboardingv1.Mode_MODE_TRANSPARENT {
		template.offerExplicit(mesh, settings)
	}
	return template, err
}

func newTemplate(group *networkingv1.WorkloadGroup, mesh Mesh, settings Settings, mode onboardingv1.Mode) (*Template, error) {
	notes := annotations(group)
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
	proxy, err := newProxyConfig(append([]layer{config.layer()}, annotationLayers(group)...), false)
	if err != nil {
		return nil, err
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
	template := &Template{
		group: group,
		config: &onboardingv1.BootConfig{
			Sidecar: sidecar, Probe: probe(group.Spec.GetProbe()), PropagationDelay: durationpb.New(settings.PropagationDelay), ShortNames: shortNames,
			PacesOwnChanges: true,
		},
		// Of the digest's input, only what a group must ask for is newer than the first release.
		digest:  naming.Hash(fmt.Appendf(encoded, "%q%s", notes[hostLabelsAnnotation], notes[ApplyAnnotation]), 32),
		Cluster: values.clusterID(), ClusterNetwork: mesh.network(values), MeshImage: values.image(""),
	}
	template.probeDigest, template.inputs = template.config.GetProbe().Digest(), sync.OnceValue(func() string { return encodeInputs(group, mesh) })
	template.config.DrainLimit, _ = drainLimit(notes[drainLimitAnnotation])
	template.uninjected.dnsCapture = capturesDNS(proxy)
	switch declared := declaredPorts(group.Spec.GetTemplate().GetPorts()); mode {
	case onboardingv1.Mode_MODE_TRANSPARENT:
		if template.uninjected.capture, err = capture(notes, declared); err != nil {
			return nil, err
		}
	case onboardingv1.Mode_MODE_EXPLICIT:
		template.uninjected.capture = arrivals(declared)
	default:
	}
	if err := template.inject(&injector{group: group, notes: notes, sidecar: sidecar,
		mesh: mesh, config: config, values: values, settings: settings}); err != nil {
		return nil, err
	}
	return template, nil
}

// inject adds what Istio's injector gives a pod beyond the settings of a generation.
func (t *Template) inject(in *injector) (err error) {
	if in.proxy, err = newProxyConfig(in.mesh.allLayers(t.group, in.config), true); err != nil {
		return err
	}
	config, mode := t.config, in.sidecar.GetMode()
	if config.Injection, err = in.injection(); err != nil {
		return err
	}
	t.variableSize = max(variableSize(in.sidecar.GetProxyConfig(), in.sidecar.GetEnvironment()), variableSize(config.ProxyConfig(), config.Environment()))
	if err := checkVariable(t.variableSize, "labels"); err != nil {
		return err
	}
	config.Capture, config.DnsCapture, t.Image = t.uninjected.capture, capturesDNS(in.proxy), in.image()
	if mode == onboardingv1.Mode_MODE_TRANSPARENT {
		if config.Capture, err = in.capture(declaredPorts(t.group.Spec.GetTemplate().GetPorts())); err != nil {
			return err
		}
	}
	hbone, _ := strconv.ParseBool(in.proxy.metadata[onboardingv1.HBONEVariable])
	t.ambient = hbone || bool(in.values.Pilot.Env.Ambient)
	if hbone && !config.AcceptsHBONE() && !t.Workload().CallsOnly {
		in.ignore(onboardingv1.HBONEVariable,
			"outside transparent mode nothing would keep HBONE from the host's other ports, so ambient callers send plaintext; call it through a waypoint")
	}
	if config.AcceptsHBONE() && mode == onboardingv1.Mode_MODE_EXPLICIT {
		in.warnings = append(in.warnings,
			"the group's label "+tunnelLabel+" keeps HBONE on in explicit mode, where the mesh can reach any port of the host through port 15008, SSH too; "+
				"remove the label, or allow only the application's ports in an AuthorizationPolicy")
	}
	t.Warnings = in.warnings
	if warning := in.mesh.gatewayWarning(config.Environment()[networkVariable], in.values); warning != "" {
		t.Warnings = append(t.Warnings, warning)
	}
	return nil
}

// capturesDNS reads the variable as Istio does, which takes anything but true for false.
func capturesDNS(proxy proxyConfig) bool {
	on, _ := strconv.ParseBool(proxy.metadata["ISTIO_META_DNS_CAPTURE"])
	return on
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
	// Locality is what the host or its cloud says.
	Locality string
	// Uninjected says that the host's sidecar, or its agent, has no injection.
	Uninjected bool
	// Restart names the last restart that an operator asked for.
	Restart string
	// Labels are those that it adds to its group's.
	Labels  map[string]string
	Package *onboardingv1.Package
	// Release names the rollout's target, if the host is to run it.
	Release string
	// RoutedPorts are those to which the mesh sends requests, in ascending order.
	RoutedPorts []uint32
	// Workload says that this is one of a machine's several workloads, to which Forwards lead.
	Workload bool
	Forwards []*onboardingv1.Forward
}

// WaitingWarnings says so if a host's sidecar lacks some of the injector's settings.
func (t *Template) WaitingWarnings(running *onboardingv1.SidecarState) []string {
	const shown = 6
	switch waiting := running.GetWaiting(); {
	case running.GetGeneration() != "" && running.GetDefaults() == 0:
		return []string{"the host's agent is too old for the injector's settings, such as the mesh's CA, network and capture exclusions, and the host's locality; upgrade the agent"}
	case running.GetRejected() != "" && running.GetInjected():
		return []string{"if the change that the host undid failed for one of the injector's settings, correct that, and then give the WorkloadGroup's annotation " + ApplyAnnotation + " a new value"}
	case len(waiting) > 0:
		names := strings.Join(waiting[:min(len(waiting), shown)], ", ")
		if len(waiting) > shown {
			names += " and more"
		}
		if !running.GetInjected() && !proto.Equal(t.config.GetCapture(), t.uninjected.capture) {
			names = "the mesh-wide capture settings, " + names
		}
		return []string{fmt.Sprintf("settings wait for the sidecar's next replacement (%s); to replace the group's sidecars in turn now, give the WorkloadGroup's annotation %s a new value",
			names, ApplyAnnotation)}
	}
	return nil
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
	sidecar.Generation, sidecar.Restart = t.Generation(host.Release), host.Restart
	labels, injected := Labels(t.group, host.Labels), config.GetInjection().GetEnvironment()
	config.Forwards = host.Forwards
	if host.Workload {
		delete(labels, tunnelLabel)
		for _, environment := range []map[string]string{sidecar.GetEnvironment(), injected} {
			environment[onboardingv1.HBONEVariable] = "false"
		}
	}
	maps.Copy(sidecar.GetEnvironment(), labelEnvironment(labels))
	if locality := Locality(t.group, host.Locality); locality != "" {
		labels[localityLabel] = localityValue(locality)
	}
	maps.Copy(injected, labelEnvironment(labels))
	if attributes, set := injected[otelVariable]; set {
		injected[otelVariable] = strings.ReplaceAll(attributes, hostName, host.Name)
	}
	if host.Uninjected {
		config.Capture, config.DnsCapture = proto.CloneOf(t.uninjected.capture), t.uninjected.dnsCapture
	}
	if config.GetCapture() != nil {
		config.Capture.RoutedPorts = host.RoutedPorts[:min(len(host.RoutedPorts), maxRoutedPorts)]
	}
	return config
}
