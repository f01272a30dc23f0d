package boot

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	meshv1 "istio.io/api/mesh/v1alpha1"
	"sigs.k8s.io/yaml"
)

// proxyConfig is Istio's ProxyConfig, kept as JSON so that the fields of a
// newer Istio reach its sidecars.
type proxyConfig struct {
	fields   map[string]json.RawMessage
	metadata map[string]string
	meshID   string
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
	for name, value := range typed.GetProxyMetadata() {
		if !environmentName.MatchString(name) || strings.ContainsRune(value, 0) {
			return fmt.Errorf("proxyMetadata %q cannot be an environment variable", name)
		}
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
		p.fields[name] = value
	}
	// The plane or the agent decides these. A readinessProbe would have istiod
	// write the entry's health too.
	for _, name := range []string{"proxyMetadata", "readinessProbe", "discoveryAddress"} {
		delete(p.fields, name)
	}
	return nil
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
