package config

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"
)

// JSON returns the documents as one object, with secrets hidden.
func (c Config) JSON() ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(c); err != nil {
		return nil, fmt.Errorf("cannot encode the configuration: %w", err)
	}
	return out.Bytes(), nil
}

// YAML returns the documents one after the other, with secrets hidden.
func (c Config) YAML() ([]byte, error) {
	var out bytes.Buffer
	if c.Token != nil {
		fmt.Fprintf(&out, "# join token %q, secret %s\n", c.Token.GetId(), hidden)
	}
	for _, root := range c.RootCerts {
		fmt.Fprintf(&out, "# root %q\n", root.Subject)
	}
	text, err := appendYAML(out.Bytes(), c.Onboarding, c.Agent)
	for _, name := range slices.Sorted(maps.Keys(c.Workloads)) {
		if err == nil {
			text, err = appendYAML(fmt.Appendf(text, "---\n# workload %s\n", name), c.Workloads[name])
		}
	}
	return text, err
}

func appendYAML(text []byte, documents ...any) ([]byte, error) {
	out := bytes.NewBuffer(text)
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(2)
	for _, document := range documents {
		if err := encodeYAML(encoder, document); err != nil {
			return nil, fmt.Errorf("cannot encode the configuration: %w", err)
		}
	}
	err := encoder.Close()
	return out.Bytes(), err
}

// encodeYAML goes by way of JSON, so that both forms share one set of field names.
func encodeYAML(encoder *yaml.Encoder, document any) error {
	text, err := json.Marshal(document)
	if err != nil {
		return err
	}
	var node yaml.Node
	if err := yaml.Unmarshal(asciiJSON(text), &node); err != nil {
		return err
	}
	clearStyle(&node)
	return encoder.Encode(&node)
}

// asciiJSON escapes the characters that JSON allows in a string and YAML does not.
func asciiJSON(text []byte) []byte {
	var out []byte
	for _, r := range string(text) {
		if r < 0x7f {
			out = append(out, byte(r)) //nolint:gosec // It is ASCII.
		} else {
			out = fmt.Appendf(out, `\U%08x`, r)
		}
	}
	return out
}

func clearStyle(node *yaml.Node) {
	node.Style = 0
	for _, child := range node.Content {
		clearStyle(child)
	}
}
