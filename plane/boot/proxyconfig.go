package boot

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	meshv1 "istio.io/api/mesh/v1alpha1"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	networkingv1beta1 "istio.io/client-go/pkg/apis/networking/v1beta1"
	"sigs.k8s.io/yaml"
)

// proxyConfig is Istio's ProxyConfig, kept as JSON so that the fields of a
// newer Istio reach its sidecars.
type proxyConfig struct {
	fields    map[string]json.RawMessage
	metadata  map[string]string
	meshID    string
	imageType string
	// mergesHeaders is how Istio does it. A generation is computed without, as the first release did.
	mergesHeaders bool
	// skipped holds the origin of each optional layer that is not valid, and why.
	skipped [][2]string
}

// ProxyConfigResource is what an Istio resource of the kind ProxyConfig says.
type ProxyConfigResource struct {
	Namespace, Name string
	// Selects says that it has a selector, which the group's labels match.
	Selects bool
	// Fields is the same as ProxyConfig's JSON.
	Fields string
}

func proxyConfigResource(object *networkingv1beta1.ProxyConfig) ProxyConfigResource {
	fields, _ := json.Marshal(&meshv1.ProxyConfig{
		Concurrency: object.Spec.GetConcurrency(), ProxyMetadata: object.Spec.GetEnvironmentVariables(), Image: object.Spec.GetImage(),
	})
	return ProxyConfigResource{Namespace: object.Namespace, Name: object.Name,
		Selects: len(object.Spec.GetSelector().GetMatchLabels()) > 0, Fields: string(fields)}
}

// layer is a proxy config's document, and what to call it in an error.
type layer struct {
	origin, document string
	// optional is set for a layer that is skipped if it is not valid, since a generation does not rest on it.
	optional bool
}

func annotationLayers(group *networkingv1.WorkloadGroup) []layer {
	const origin = "annotation " + proxyConfigAnnotation
	return []layer{{origin, group.Annotations[proxyConfigAnnotation], false}, {origin, group.Spec.GetMetadata().GetAnnotations()[proxyConfigAnnotation], false}}
}

// allLayers returns those of a pod's proxy config, lowest first.
func (m Mesh) allLayers(group *networkingv1.WorkloadGroup, config meshConfig) []layer {
	resource := func(namespace string, selecting bool) (found layer) {
		for _, each := range m.ProxyConfigs {
			if each.Namespace == namespace && each.Selects == selecting {
				return layer{"ProxyConfig " + namespace + "/" + each.Name, each.Fields, true}
			}
		}
		return found
	}
	return slices.Concat([]layer{
		{"defaultConfig of the shared mesh config", string(config.sharedDefaults), true}, config.layer(),
		resource(cmp.Or(config.RootNamespace, m.Namespace), false), resource(group.Namespace, false),
	}, annotationLayers(group), []layer{resource(group.Namespace, true)})
}

func (c meshConfig) layer() layer {
	return layer{"defaultConfig of the mesh config", string(c.DefaultConfig), false}
}

func newProxyConfig(layers []layer, mergesHeaders bool) (proxyConfig, error) {
	proxy := proxyConfig{fields: map[string]json.RawMessage{}, metadata: map[string]string{}, mergesHeaders: mergesHeaders}
	for _, each := range layers {
		if err := proxy.overlay([]byte(each.document)); err != nil && each.optional {
			proxy.skipped = append(proxy.skipped, [2]string{each.origin, err.Error()})
		} else if err != nil {
			return proxy, fmt.Errorf("%s is not valid: %w", each.origin, err)
		}
	}
	return proxy, nil
}

func checkVariables(variables map[string]string) error {
	for name, value := range variables {
		if !environmentName.MatchString(name) || strings.ContainsRune(value, 0) {
			return fmt.Errorf("proxyMetadata %q cannot be an environment variable", name)
		}
	}
	return nil
}

var environmentName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]*$`)

// overlay applies a YAML document: its fields replace, but its proxyMetadata merges.
func (p *proxyConfig) overlay(document []byte) error {
	text, err := yaml.YAMLToJSON(document)
	if err != nil {
		return err
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(text, &fields); err != nil {
		return fmt.Errorf("it must be a map of ProxyConfig fields: %w", err)
	}
	if len(fields) == 0 {
		return nil
	}
	var typed meshv1.ProxyConfig
	if err := json.Unmarshal(text, &typed); err != nil {
		return blame(fields, err)
	}
	if err := checkVariables(typed.GetProxyMetadata()); err != nil {
		return err
	}
	if typed.GetImage() != nil {
		p.imageType = typed.GetImage().GetImageType()
	}
	maps.Copy(p.metadata, typed.GetProxyMetadata())
	if typed.GetMeshId() != "" {
		p.meshID = typed.GetMeshId()
	}
	known := typed.ProtoReflect().Descriptor().Fields()
	for name, value := range fields {
		if field := known.ByTextName(name); field != nil {
			name = field.JSONName()
		}
		if name == "proxyHeaders" && p.mergesHeaders && p.fields[name] != nil {
			value = mergeHeaders(p.fields[name], typed.GetProxyHeaders())
		}
		p.fields[name] = value
	}
	// The plane or the agent decides these. A readinessProbe would have istiod
	// write the entry's health too.
	for _, name := range []string{"proxyMetadata", "readinessProbe", "discoveryAddress"} {
		delete(p.fields, name)
	}
	return nil
}

// mergeHeaders keeps the five fields of a lower layer that Istio keeps.
func mergeHeaders(lower json.RawMessage, upper *meshv1.ProxyConfig_ProxyHeaders) json.RawMessage {
	var kept meshv1.ProxyConfig_ProxyHeaders
	if upper == nil || json.Unmarshal(lower, &kept) != nil {
		return lower
	}
	upper.ForwardedClientCert = cmp.Or(upper.GetForwardedClientCert(), kept.GetForwardedClientCert())
	upper.RequestId, upper.AttemptCount = cmp.Or(upper.GetRequestId(), kept.GetRequestId()), cmp.Or(upper.GetAttemptCount(), kept.GetAttemptCount())
	upper.Server, upper.EnvoyDebugHeaders = cmp.Or(upper.GetServer(), kept.GetServer()), cmp.Or(upper.GetEnvoyDebugHeaders(), kept.GetEnvoyDebugHeaders())
	merged, _ := json.Marshal(upper)
	return merged
}

// blame finds the field behind an error of the decoder, which names none.
func blame(fields map[string]json.RawMessage, err error) error {
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		alone, _ := json.Marshal(map[string]json.RawMessage{name: fields[name]})
		if json.Unmarshal(alone, new(meshv1.ProxyConfig)) != nil {
			return fmt.Errorf("%.60s cannot be %.100s; give it the type that Istio's ProxyConfig has", name, fields[name])
		}
	}
	return err
}
