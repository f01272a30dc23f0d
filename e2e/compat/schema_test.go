package compat

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/lab/promised"
)

// schema is what a CRD's schema and the chart's have in common.
type schema struct {
	Description          string
	Type                 types
	IntOrString          bool `json:"x-kubernetes-int-or-string"`
	Enum                 []json.RawMessage
	Default              json.RawMessage
	Required             []string
	Properties           map[string]schema
	Items                *schema
	AdditionalProperties *schema
	// closed stands for the schema false, which nothing satisfies.
	closed bool
}

func (s *schema) UnmarshalJSON(text []byte) error {
	var allowed bool
	if json.Unmarshal(text, &allowed) == nil {
		s.closed = !allowed
		return nil
	}
	type object schema
	return json.Unmarshal(text, (*object)(s))
}

// types is written as one name or as a list.
type types []string

func (t *types) UnmarshalJSON(text []byte) error {
	var one string
	if json.Unmarshal(text, &one) == nil {
		*t = types{one}
		return nil
	}
	return json.Unmarshal(text, (*[]string)(t))
}

// lines describes a schema so that a wider type, a new value or a new optional field only adds lines.
func (s *schema) lines(document, path string) (lines []string) {
	if s == nil || s.closed {
		return nil
	}
	say := func(fact string) { lines = append(lines, document+" "+cmp.Or(path, ".")+" "+fact) }
	for _, name := range s.Type {
		say(name)
	}
	if s.IntOrString {
		say("integer")
		say("string")
	}
	for _, value := range s.Enum {
		say("may be " + string(value))
	}
	if s.Default != nil {
		say("defaults to " + string(s.Default))
	}
	// One line has them all, so that a required field cannot come in as an addition.
	if slices.Contains(s.Type, "object") {
		say("requires " + cmp.Or(strings.Join(slices.Sorted(slices.Values(s.Required)), ", "), "nothing"))
	}
	for name, property := range s.Properties {
		lines = append(lines, property.lines(document, path+"."+name)...)
	}
	return slices.Concat(lines, s.Items.lines(document, path+"[]"), s.AdditionalProperties.lines(document, path+".*"))
}

func readYAML[T any](t *testing.T, path string) (document T) {
	t.Helper()
	text, err := os.ReadFile(path)
	programs.Check(t, err)
	programs.Check(t, yaml.Unmarshal(text, &document))
	return document
}

func TestPromisedChartValues(t *testing.T) {
	values := readYAML[schema](t, filepath.Join(checkout, cluster.Chart, "values.schema.json"))
	list := promised.List{File: "chart-values.txt", Promise: "chart values keep working, and none becomes required"}
	list.Check(t, values.lines("values", ""), *update)
}

type definition struct {
	Metadata struct{ Name string }
	Spec     struct {
		Group string
		Scope string
		Names struct {
			Kind       string
			ShortNames []string
		}
		Versions []struct {
			Name         string
			Served       bool
			Schema       struct{ OpenAPIV3Schema schema }
			Subresources map[string]struct{}
		}
	}
}

func TestPromisedCRDFields(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join(checkout, cluster.Chart, "definitions", "*.yaml"))
	programs.Check(t, err)
	var lines []string
	for _, path := range paths {
		crd := readYAML[definition](t, path)
		kind := crd.Spec.Names.Kind
		lines = append(lines, fmt.Sprintf("%s is %s, %s", kind, crd.Metadata.Name, crd.Spec.Scope))
		for _, short := range crd.Spec.Names.ShortNames {
			lines = append(lines, kind+" is also "+short)
		}
		for _, version := range crd.Spec.Versions {
			if !version.Served {
				continue
			}
			document := kind + " " + version.Name
			lines = append(lines, version.Schema.OpenAPIV3Schema.lines(document, "")...)
			for name := range version.Subresources {
				lines = append(lines, document+" has the subresource "+name)
			}
		}
	}
	promised.List{File: "crd-fields.txt", Promise: "the CRDs keep their fields, and none becomes required"}.Check(t, lines, *update)
}
