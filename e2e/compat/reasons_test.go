package compat

import (
	"go/ast"
	"regexp"
	"strings"
	"testing"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab/promised"
)

func TestPromisedReasonCodes(t *testing.T) {
	promised.List{File: "reason-codes.txt", Promise: "reason codes keep working"}.Check(t, reasonCodes(t), *update)
}

// reasonCodes returns lines such as "plane event HostLost".
func reasonCodes(t *testing.T) (lines []string) {
	for _, name := range onboardingv1.Refusal_Reason_name {
		lines = append(lines, "refusal "+name)
	}
	// Some fields named Reason hold a sentence, which may change.
	code := regexp.MustCompile(`^[A-Z]\w+\*?$`)
	for program, s := range readPrograms(t) {
		add := func(use, pkg string, expression ast.Expr) {
			for _, text := range s.texts(pkg, expression) {
				if code.MatchString(text) {
					lines = append(lines, program+" "+use+" "+text)
				}
			}
		}
		inEvent := map[ast.Node]bool{}
		s.visit(func(pkg string, node ast.Node) {
			// A decision returns its events, which are recorded later.
			for _, field := range eventFields(node) {
				inEvent[field] = true
			}
			for _, reason := range s.reasonsIn(pkg, node) {
				if inEvent[node] {
					add("event", pkg, reason)
				} else {
					add("reason", pkg, reason)
				}
			}
			// Eventf takes two objects, the event's type and then its reason.
			if call, ok := node.(*ast.CallExpr); ok && lastName(call.Fun) == "Eventf" {
				add("event", pkg, call.Args[3])
			}
		})
	}
	return lines
}

// eventFields returns those of a literal of kube.Event, or of a list of them.
func eventFields(node ast.Node) (fields []ast.Expr) {
	literal, ok := node.(*ast.CompositeLit)
	if !ok {
		return nil
	}
	if list, ok := literal.Type.(*ast.ArrayType); ok && qualified("", list.Elt) == "kube.Event" {
		for _, element := range literal.Elts {
			if event, ok := element.(*ast.CompositeLit); ok {
				fields = append(fields, event.Elts...)
			}
		}
	} else if qualified("", literal.Type) == "kube.Event" {
		fields = literal.Elts
	}
	return fields
}

// reasonsIn returns what a node gives to a field, a variable or a parameter that is named reason.
func (s source) reasonsIn(pkg string, node ast.Node) (reasons []ast.Expr) {
	var names, values []ast.Expr
	switch node := node.(type) {
	case *ast.KeyValueExpr:
		names, values = []ast.Expr{node.Key}, []ast.Expr{node.Value}
	case *ast.AssignStmt:
		names, values = node.Lhs, node.Rhs
	case *ast.CallExpr:
		if function := s.functions[qualified(pkg, node.Fun)]; function != nil {
			for _, parameters := range function.Type.Params.List {
				for _, name := range parameters.Names {
					names = append(names, name)
				}
			}
			values = node.Args
		}
	}
	for i := range min(len(names), len(values)) {
		if strings.EqualFold(lastName(names[i]), "reason") {
			reasons = append(reasons, values[i])
		}
	}
	return reasons
}

// Scripts and alerts compare these words as they do reason codes.
func TestPromisedStates(t *testing.T) {
	printed := map[string]string{
		"check.Name": "check", "check.State": "check state", "lifecycle.Phase": "phase",
		"fleet.State": "host state", "token.State": "token state",
		"onboarding.RolloutPhase": "rollout phase", "externalworkload.State": "ExternalWorkload state",
	}
	var lines []string
	for program, s := range readPrograms(t) {
		for _, each := range s.constants {
			if what, ok := printed[each.typeName]; ok {
				lines = append(lines, program+" "+what+" "+each.value)
			}
		}
	}
	promised.List{File: "states.txt", Promise: "the states in --json and in metrics keep their names"}.Check(t, lines, *update)
}
