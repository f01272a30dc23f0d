package compat

import (
	"reflect"
	"testing"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/lab/promised"
	"mesh.internal/onboarding/plane/attest"
)

func TestPromisedConfigFields(t *testing.T) {
	var lines []string
	for document, fields := range map[string][]promised.Field{
		"OnboardingConfiguration": promised.Fields(reflect.TypeFor[config.Onboarding](), "json"),
		"AgentConfiguration":      promised.Fields(reflect.TypeFor[config.Agent](), "json"),
		"WorkloadConfiguration":   promised.Fields(reflect.TypeFor[config.WorkloadConfig](), "json"),
		"identity-config":         promised.Fields(reflect.TypeFor[attest.Config](), "yaml"),
	} {
		for _, field := range fields {
			lines = append(lines, document+" "+field.String())
		}
	}
	promised.List{File: "config-fields.txt", Promise: "config files keep working"}.Check(t, lines, *update)
}
