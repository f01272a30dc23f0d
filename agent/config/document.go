package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"

	"mesh.internal/onboarding/api/yamlslip"
)

// maxNodes bounds a document with its aliases expanded.
const maxNodes = 20_000

// document is a text being decoded and checked. It keeps the first fault.
type document struct {
	origin string
	// lines holds the line of each field that the text sets, by path.
	lines  map[string]int
	blanks []blank
	err    error
}

// decodeDocument reads text, a document of the given kind, into the struct that target points to.
func decodeDocument[T any](origin, text, kind string, target *T) *document {
	d := &document{origin: origin, lines: map[string]int{}}
	root := d.parse(text)
	if root == nil {
		return d
	}
	if n := count(root); n > maxNodes {
		d.err = fmt.Errorf("cannot read %s: it holds %d keys and values, and the limit is %d; shorten it, or check that it is the right file",
			origin, n, maxNodes)
		return d
	}
	if budget := maxNodes; !fits(root, &budget) {
		d.err = fmt.Errorf("cannot read %s: with its aliases expanded it holds more than %d values; write the settings out without aliases", origin, maxNodes)
		return d
	}
	// The kind comes first: in the wrong file, every other field looks misspelt.
	d.expect(root, "kind", kind)
	if kind == workloadKind {
		d.expect(root, "apiVersion", workloadAPIVersion)
	} else {
		d.expect(root, "apiVersion", apiVersion)
	}
	d.decode(root, "", reflect.ValueOf(target).Elem())
	// A key with a no-break space in it parses, and then looks like a right one.
	d.err = yamlslip.Explain(d.err, text)
	return d
}

// parse returns the one document in text, or nil if there is none.
func (d *document) parse(text string) *yaml.Node {
	var root *yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(jsonToYAML(text)))
	for {
		var node yaml.Node
		err := decoder.Decode(&node)
		switch {
		case errors.Is(err, io.EOF):
			return root
		case err != nil:
			d.err = fmt.Errorf("cannot read %s: %s; %s", d.origin, strings.TrimPrefix(err.Error(), "yaml: "),
				cmp.Or(yamlslip.Find(text), "check the indentation, quotes and brackets there"))
			return nil
		case len(node.Content) == 0 || isNull(node.Content[0]):
		case root != nil:
			d.failAt(node.Content[0].Line, "", "a second document starts here; keep one document in each file")
			return nil
		default:
			root = node.Content[0]
		}
	}
}

// count is the number of nodes as they are written, where an alias is one.
func count(node *yaml.Node) int {
	n := 1
	for _, child := range node.Content {
		n += count(child)
	}
	return n
}

// fits spends the budget on a node and all that it stands for.
func fits(node *yaml.Node, budget *int) bool {
	*budget--
	if *budget < 0 {
		return false
	}
	if node.Alias != nil {
		// Repeating one long text costs as much as repeating many short ones.
		*budget -= len(node.Alias.Value) / 64
		return fits(node.Alias, budget)
	}
	for _, child := range node.Content {
		if !fits(child, budget) {
			return false
		}
	}
	return true
}

func (d *document) expect(root *yaml.Node, key, want string) {
	for i := 0; root.Kind == yaml.MappingNode && i < len(root.Content); i += 2 {
		if value := resolve(root.Content[i+1]); camelCase(root.Content[i].Value) == key && value.Value != want {
			d.failAt(root.Content[i].Line, key,
				fmt.Sprintf("%s does not belong here; set it to %s, or check that this is the right file", quote(value.Value), want))
		}
	}
}

// require records a fault of the field at path unless ok.
func (d *document) require(ok bool, path, problem string) {
	if ok {
		return
	}
	// A field that is missing is reported on the line of what should hold it.
	at := path
	for d.lines[at] == 0 && at != "" {
		at = at[:max(strings.LastIndexAny(at, ".["), 0)]
	}
	d.failAt(max(d.lines[at], 1), path, problem)
}

// atMostOne checks a oneof.
func (d *document) atMostOne(path string, branches ...string) {
	first := ""
	for _, branch := range branches {
		if d.lines[path+"."+branch] == 0 {
			continue
		}
		d.require(first == "", path+"."+branch, "it cannot be set together with "+first+"; keep one of them")
		first = branch
	}
}

func (d *document) failAt(line int, path, problem string) {
	if d.err != nil {
		return
	}
	if path != "" {
		problem = path + ": " + problem
	}
	// Settings that come from flags have no origin.
	d.err = errors.New(problem)
	if d.origin != "" {
		d.err = fmt.Errorf("cannot read %s: line %d: %s", d.origin, line, problem)
	}
}

// quote shows a user's text in a message: escaped, short, and never a whole token.
func quote(text string) string {
	const limit = 64
	if strings.Contains(text, "oajt1_") {
		return "a join token"
	}
	if len(text) > limit {
		return fmt.Sprintf("%q...", strings.ToValidUTF8(text[:limit], ""))
	}
	return fmt.Sprintf("%q", text)
}
