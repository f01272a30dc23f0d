package compat

import (
	"go/ast"
	"testing"

	"mesh.internal/onboarding/lab/promised"
)

// The variables that stand in for the agent's flags and files have a test in its command.
func TestPromisedEnvironment(t *testing.T) {
	var lines []string
	for program, s := range readPrograms(t) {
		s.visit(func(pkg string, node ast.Node) {
			call, ok := node.(*ast.CallExpr)
			if !ok {
				return
			}
			if function := qualified(pkg, call.Fun); function == "os.Getenv" || function == "os.LookupEnv" {
				for _, name := range s.texts(pkg, call.Args[0]) {
					lines = append(lines, program+" "+name)
				}
			}
		})
	}
	promised.List{File: "environment.txt", Promise: "environment variables keep working"}.Check(t, lines, *update)
}
