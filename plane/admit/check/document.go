package check

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"

	"mesh.internal/onboarding/api/yamlslip"
)

// A document is one mapping of a file.
type document struct {
	unstructured.Unstructured
	where string
}

// documents splits a file with kubectl's decoder, so that the two agree on byte
// order marks, separators and what an unquoted value means.
func (f File) documents() ([]document, error) {
	text := transform.NewReader(bytes.NewReader(f.Content), unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	decoder := yaml.NewYAMLOrJSONDecoder(text, 4096)
	var documents []document
	for {
		where := fmt.Sprintf("%s, document %d", f.Name, len(documents)+1)
		var raw json.RawMessage
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, fmt.Errorf("cannot read %s: %w", where, yamlslip.Explain(err, string(f.Content)))
		}
		var fields map[string]any
		if len(raw) > 0 && kubejson.Unmarshal(raw, &fields) != nil {
			return nil, yamlslip.Explain(fmt.Errorf("cannot read %s: it is not a mapping of fields", where), string(f.Content))
		}
		if fields != nil {
			documents = append(documents, document{unstructured.Unstructured{Object: fields}, where})
		}
	}
}

// objects returns the document, or the items of a list.
func (d document) objects() ([]document, error) {
	if d.GetAPIVersion() == "" || d.GetKind() == "" {
		return nil, fmt.Errorf("cannot read %s: it needs both apiVersion and kind", d.where)
	}
	if !d.IsList() {
		return []document{d}, nil
	}
	list, err := d.ToList()
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", d.where, err)
	}
	var objects []document
	for i, item := range list.Items {
		inner, err := document{item, fmt.Sprintf("%s, item %d", d.where, i+1)}.objects()
		if err != nil {
			return nil, err
		}
		objects = append(objects, inner...)
	}
	return objects, nil
}
