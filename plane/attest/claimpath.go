package attest

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

var (
	pathStep   = regexp.MustCompile(`^(?:\.((?:\\.|[^\\.\[\]\s*])+)|\['((?:\\.|[^\\'])+)'\])`)
	pathEscape = regexp.MustCompile(`\\(.)`)
)

// claimPath is the keys that lead to a claim. An empty one leads nowhere.
type claimPath []string

// parseClaimPath reads the part of JSONPath that Tetrate documents: .a.b and
// $['a'].b, with a backslash before a dot or a space in a key.
func parseClaimPath(text string) (claimPath, error) {
	if text == "" {
		return nil, nil
	}
	var path claimPath
	for rest := strings.TrimPrefix(text, "$"); len(path) == 0 || rest != ""; {
		step := pathStep.FindStringSubmatch(rest)
		if step == nil || text[0] == '[' {
			return nil, fmt.Errorf("%q is not a path such as .a.b or $['a'].b", text)
		}
		path = append(path, pathEscape.ReplaceAllString(step[1]+step[2], "$1"))
		rest = rest[len(step[0]):]
	}
	return path, nil
}

// attributes returns the strings, numbers and booleans of the object at the
// path, each as it was written.
func (p claimPath) attributes(claims json.RawMessage) map[string]string {
	var object map[string]json.RawMessage
	if len(p) == 0 || json.Unmarshal(claims, &object) != nil {
		return nil
	}
	for _, key := range p {
		inner := object[key]
		object = nil
		if json.Unmarshal(inner, &object) != nil {
			return nil
		}
	}
	attributes := map[string]string{}
	for name, raw := range object {
		text := string(raw)
		switch raw[0] {
		case '{', '[', 'n':
			continue
		case '"':
			_ = json.Unmarshal(raw, &text) // It was checked with its object.
		}
		attributes[name] = text
	}
	if len(attributes) == 0 {
		return nil
	}
	return attributes
}
