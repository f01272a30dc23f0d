package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"mesh.internal/onboarding/api/spelling"
)

// decode stores node in target. YAML's own typing is ignored: a scalar is text
// until the field's type says otherwise, so 1.10 stays 1.10 and "443" is a port.
func (d *document) decode(node *yaml.Node, path string, target reflect.Value) {
	if d.err != nil {
		return
	}
	node = resolve(node)
	if set := scalarSetter(target); set != nil {
		if d.isKind(node, path, yaml.ScalarNode, "expected a single value; if this is text, put it in quotes") {
			if err := set(node.Value); err != nil {
				d.failAt(node.Line, path, err.Error())
			}
		}
		return
	}
	switch target.Kind() {
	case reflect.Pointer:
		target.Set(reflect.New(target.Type().Elem()))
		d.decode(node, path, target.Elem())
	case reflect.Slice:
		d.decodeList(node, path, target)
	case reflect.Map:
		d.decodeMap(node, path, target)
	default:
		d.decodeStruct(node, path, target)
	}
}

func (d *document) isKind(node *yaml.Node, path string, kind yaml.Kind, problem string) bool {
	if node.Kind != kind {
		d.failAt(node.Line, path, problem)
	}
	return node.Kind == kind
}

func (d *document) decodeList(node *yaml.Node, path string, target reflect.Value) {
	if !d.isKind(node, path, yaml.SequenceNode, "expected a list; write [a, b], or start each item with a dash") {
		return
	}
	target.Set(reflect.MakeSlice(target.Type(), len(node.Content), len(node.Content)))
	for i, item := range node.Content {
		d.lines[index(path, i)] = item.Line
		d.decode(item, index(path, i), target.Index(i))
	}
}

func (d *document) decodeMap(node *yaml.Node, path string, target reflect.Value) {
	if !d.isKind(node, path, yaml.MappingNode, "expected `key: value` pairs, each on a line of its own with no dash") {
		return
	}
	target.Set(reflect.MakeMap(target.Type()))
	for pair := range slices.Chunk(node.Content, 2) {
		key := resolve(pair[0]).Value
		at := entry(path, key)
		d.claim(at, pair[0].Line)
		if item := resolve(pair[1]); isNull(item) && item.Value == "" {
			d.blanks = append(d.blanks, blank{pair[0].Line, at, "empty"})
		}
		value := reflect.New(target.Type().Elem()).Elem()
		d.decode(pair[1], at, value)
		target.SetMapIndex(reflect.ValueOf(key), value)
	}
}

func (d *document) decodeStruct(node *yaml.Node, path string, target reflect.Value) {
	names := fieldNames(target.Type())
	shape := "expected {}"
	if len(names) > 0 {
		shape = "expected fields, each written as `name: value`; " + choices(names)
	}
	if isNull(node) || !d.isKind(node, path, yaml.MappingNode, shape) {
		return
	}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := resolve(pair[0]).Value, resolve(pair[1])
		i := slices.Index(names, camelCase(key))
		if i < 0 {
			d.failAt(pair[0].Line, path, fmt.Sprintf("unknown field %s; %s", quote(key), suggest(key, names)))
			return
		}
		field := target.Field(i)
		at := strings.TrimPrefix(path+"."+names[i], ".")
		// As in protobuf's JSON, null is unset. But a bare `none:` chooses that branch.
		if isNull(value) && (value.Value != "" || field.Kind() != reflect.Pointer || field.Type().Elem().Kind() != reflect.Struct) {
			d.noteBlank(pair[0].Line, at, field)
			continue
		}
		d.claim(at, pair[0].Line)
		d.decode(value, at, field)
	}
}

// claim notes the line of a field, which may be set once.
func (d *document) claim(path string, line int) {
	if first := d.lines[path]; first != 0 {
		d.failAt(line, path, fmt.Sprintf("it is already set on line %d; keep one of the two", first))
	}
	d.lines[path] = line
}

func index(path string, i int) string { return fmt.Sprintf("%s[%d]", path, i) }

func entry(path, key string) string { return fmt.Sprintf("%s[%q]", path, key) }

func resolve(node *yaml.Node) *yaml.Node {
	if node.Alias != nil {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

func fieldNames(structure reflect.Type) []string {
	names := make([]string, structure.NumField())
	for i := range names {
		names[i], _, _ = strings.Cut(structure.Field(i).Tag.Get("json"), ",")
	}
	return names
}

func camelCase(key string) string {
	words := strings.Split(key, "_")
	for i, word := range words {
		if word == "" {
			return key
		}
		if i > 0 {
			words[i] = strings.ToUpper(word[:1]) + word[1:]
		}
	}
	return strings.Join(words, "")
}

func choices(names []string) string { return "the fields here are " + strings.Join(names, ", ") }

// suggest names the field that key is a slip for, or else all of them.
func suggest(key string, names []string) string {
	if len(names) == 0 {
		return "remove it: there are no fields here"
	}
	best, least := "", min(len(key)/2, 3)+1
	for _, name := range names {
		if n := spelling.Distance(strings.ToLower(camelCase(key)), strings.ToLower(name)); n < least {
			best, least = name, n
		}
	}
	if best != "" {
		return "did you mean " + best + "?"
	}
	return "check its spelling and indentation: " + choices(names)
}
