package reference

import (
	"cmp"
	"encoding/json"
	"go/ast"
	"reflect"
	"regexp"
	"strings"
)

// Comments holds the comments of types and their fields, by names such as "config.Sidecar" and "config.Sidecar.SwapPort".
type Comments map[string]string

// ReadComments collects those of some files.
func ReadComments(files []*ast.File) Comments {
	c := Comments{}
	for _, file := range files {
		for _, declaration := range file.Decls {
			if general, ok := declaration.(*ast.GenDecl); ok {
				for _, spec := range general.Specs {
					if named, ok := spec.(*ast.TypeSpec); ok {
						c.add(file.Name.Name+"."+named.Name.Name, general.Doc, named.Type)
					}
				}
			}
		}
	}
	return c
}

func (c Comments) add(name string, doc *ast.CommentGroup, of ast.Expr) {
	c[name] = WithoutSubject(doc.Text(), name[strings.LastIndex(name, ".")+1:])
	if structure, ok := of.(*ast.StructType); ok {
		for _, field := range structure.Fields.List {
			for _, each := range field.Names {
				c.add(name+"."+each.Name, field.Doc, field.Type)
			}
		}
	}
}

// WithoutSubject drops the Go name with which a comment starts, since no user sees it: "Port is where" becomes "Where".
func WithoutSubject(comment, name string) string {
	subject := regexp.MustCompile(`^` + regexp.QuoteMeta(name) + `,? ((is|are|means( that)?) )?`)
	return capitalised(subject.ReplaceAllString(comment, ""))
}

// Settings adds the table of a config file, whose fields have the struct tag "json" or "yaml". The value holds the defaults.
func (p *Page) Settings(defaults reflect.Value, tag string, comments Comments) {
	p.Table("Field", "Type", "Default", "Description")
	var walk func(path, owner string, value reflect.Value)
	walk = func(path, owner string, value reflect.Value) {
		for field, member := range value.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get(tag), ",")
			if name == "-" || !field.IsExported() || path == "" && (name == "apiVersion" || name == "kind") {
				continue
			}
			kind, inner := typeOf(field.Type)
			own := owner + "." + field.Name
			if !strings.HasSuffix(kind, "object") {
				p.Row(path+name, kind, defaultOf(member), comments[own])
				continue
			}
			p.Row(path+name, kind, "", cmp.Or(comments[own], comments[inner.String()]))
			if inner.Name() != "" {
				own = inner.String()
			}
			if member.Kind() != reflect.Struct {
				member = reflect.Zero(inner)
			}
			walk(path+name+strings.Repeat("[]", strings.Count(kind, "list"))+".", own, member)
		}
	}
	walk("", defaults.Type().String(), defaults)
}

// typeOf says how a Go type is written in a file, and returns the type within its pointers, lists and maps.
func typeOf(t reflect.Type) (kind string, inner reflect.Type) {
	if written, ok := map[string]string{"Duration": "duration", "Prefix": "CIDR", "Regexp": "regular expression"}[t.Name()]; ok {
		return written, t
	}
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		kind, inner = typeOf(t.Elem())
		return map[reflect.Kind]string{reflect.Slice: "list of ", reflect.Map: "map of "}[t.Kind()] + kind, inner
	case reflect.Struct:
		return "object", t
	case reflect.Bool:
		return "boolean", t
	case reflect.String:
		return "string", t
	default:
		return "integer", t
	}
}

func defaultOf(value reflect.Value) string {
	text, err := json.Marshal(value.Interface())
	if err != nil || value.IsZero() {
		return ""
	}
	return Code(strings.Trim(string(text), `"`))
}
