package promised

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"time"
)

// Field is one place in a JSON or YAML document.
type Field struct {
	// Path is as in jq, with * for the keys of a map: .checks[].name
	Path string
	// Type is JSON's word for it, so that a Go type may be renamed or widened.
	Type string
	// Omitted says that an empty value is left out.
	Omitted bool
}

func (f Field) String() string { return cmp.Or(f.Path, ".") + " " + f.Type }

// Fields returns every field of a document, by the struct tag "json" or "yaml".
func Fields(document reflect.Type, tag string) []Field {
	return place{tag: tag}.fields(Field{}, document)
}

// place is where in a document the walk has got to.
type place struct {
	tag       string
	enclosing []reflect.Type
}

func (p place) fields(at Field, t reflect.Type) []Field {
	if t.Kind() == reflect.Pointer {
		return p.fields(at, t.Elem())
	}
	var inner []Field
	switch zero := reflect.Zero(t); {
	case reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextMarshaler]()), t.Kind() == reflect.String, t == reflect.TypeFor[[]byte]():
		at.Type = "string"
	case reflect.PointerTo(t).Implements(reflect.TypeFor[json.Marshaler]()), t == reflect.TypeFor[time.Duration]():
		// Its Go form does not show how it is written.
		at.Type = t.String()
	case slices.Contains(p.enclosing, t):
		// A type that contains itself has had its fields listed further out, and they would never end.
		at.Type = "object"
	case t.Kind() == reflect.Struct:
		p.enclosing = append(slices.Clip(p.enclosing), t)
		at.Type, inner = "object", p.members(at.Path, t)
	case t.Kind() == reflect.Map:
		at.Type, inner = "object", p.fields(Field{Path: at.Path + ".*"}, t.Elem())
	case t.Kind() == reflect.Slice:
		at.Type, inner = "array", p.fields(Field{Path: cmp.Or(at.Path, ".") + "[]"}, t.Elem())
	case t.Kind() == reflect.Bool:
		at.Type = "boolean"
	case zero.CanInt(), zero.CanUint():
		at.Type = "integer"
	case zero.CanFloat():
		at.Type = "number"
	default:
		at.Type = t.String()
	}
	return append(inner, at)
}

func (p place) members(path string, t reflect.Type) (all []Field) {
	for member := range t.Fields() {
		name, options, _ := strings.Cut(member.Tag.Get(p.tag), ",")
		switch {
		case name == "-":
		case name == "" && member.Anonymous && member.Type.Kind() == reflect.Struct:
			all = append(all, p.members(path, member.Type)...)
		case member.IsExported():
			at := Field{Path: path + "." + cmp.Or(name, member.Name), Omitted: strings.Contains(options, "omit")}
			all = append(all, p.fields(at, member.Type)...)
		}
	}
	return all
}
