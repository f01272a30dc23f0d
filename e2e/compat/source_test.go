package compat

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab/programs"
)

// source is the code of one program, for the names that it spells where it uses
// them and lists nowhere. It is read without type checking, which would take
// the export data of every dependency.
type source struct {
	files []*ast.File
	// constants and functions are keyed as in "onboardingv1.HealthServing".
	constants map[string]constant
	functions map[string]*ast.FuncDecl
}

// constant is a string constant. Its type is empty, or as in "check.Name".
type constant struct{ typeName, value string }

// readPrograms returns the code of "agent" and of "plane".
func readPrograms(t *testing.T) map[string]source {
	all := map[string]source{
		"agent": readSource(t, "cmd/onboarding-agent", "agent", "identity", "sidecar", "terminal"),
		"plane": readSource(t, "cmd/onboarding-plane", "plane", "terminal"),
	}
	// Both name the protocol's constants.
	shared := readSource(t, "api/onboarding/v1").constants
	for _, program := range all {
		maps.Copy(program.constants, shared)
	}
	return all
}

func readSource(t *testing.T, trees ...string) source {
	s := source{constants: map[string]constant{}, functions: map[string]*ast.FuncDecl{}}
	for _, tree := range trees {
		programs.Check(t, filepath.WalkDir(filepath.Join(checkout, tree), func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution|parser.ParseComments)
			s.files = append(s.files, file)
			return err
		}))
	}
	s.visit(func(pkg string, node ast.Node) {
		switch node := node.(type) {
		case *ast.FuncDecl:
			if node.Recv == nil {
				s.functions[qualified(pkg, node.Name)] = node
			}
		case *ast.GenDecl:
			if node.Tok == token.CONST {
				s.addConstants(pkg, node)
			}
		}
	})
	return s
}

func (s source) addConstants(pkg string, declaration *ast.GenDecl) {
	for _, spec := range declaration.Specs {
		spec := spec.(*ast.ValueSpec)
		for i, value := range spec.Values {
			for _, text := range s.texts(pkg, value) {
				s.constants[qualified(pkg, spec.Names[i])] = constant{typeName: qualified(pkg, spec.Type), value: text}
			}
		}
	}
}

func (s source) visit(visit func(pkg string, node ast.Node)) {
	for _, file := range s.files {
		for node := range ast.Preorder(file) {
			visit(file.Name.Name, node)
		}
	}
}

// texts returns the fixed strings that an expression can give. A computed ending is written as *.
func (s source) texts(pkg string, expression ast.Expr) (texts []string) {
	switch e := expression.(type) {
	case *ast.BasicLit:
		if text, err := strconv.Unquote(e.Value); err == nil {
			texts = append(texts, text)
		}
	case *ast.Ident, *ast.SelectorExpr:
		if found, ok := s.constants[qualified(pkg, e)]; ok {
			texts = append(texts, found.value)
		}
	case *ast.BinaryExpr:
		for _, start := range s.texts(pkg, e.X) {
			texts = append(texts, start+"*")
		}
	case *ast.CallExpr:
		if qualified(pkg, e.Fun) == "cmp.Or" {
			for _, choice := range e.Args {
				texts = append(texts, s.texts(pkg, choice)...)
			}
		}
	}
	return texts
}

// qualified spells a name with its package.
func qualified(pkg string, name ast.Expr) string {
	switch name := name.(type) {
	case *ast.Ident:
		return pkg + "." + name.Name
	case *ast.SelectorExpr:
		return lastName(name.X) + "." + name.Sel.Name
	}
	return ""
}

// lastName returns c for c, and for a.b.c.
func lastName(name ast.Expr) string {
	switch name := name.(type) {
	case *ast.Ident:
		return name.Name
	case *ast.SelectorExpr:
		return name.Sel.Name
	}
	return ""
}
