package config

import (
	"bytes"
	"encoding/json"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// JSON returns both documents as one object, with secrets hidden.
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

// YAML returns the two documents one after the other, with secrets hidden.
func (c Config) YAML() ([]byte, error) {
	var out bytes.Buffer
	if c.Token != nil {
		fmt.Fprintf(&out, "# join token %q, secret %s\n", c.Token.GetId(), hidden)
	}
	for _, root := range c.RootCerts {
		fmt.Fprintf(&out, "# root %q\n", root.Subject)
	}
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	for _, document := range []any{c.Onboarding, c.Agent} {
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
