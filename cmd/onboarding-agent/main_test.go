package main

import (
	"os"
	"strings"
	"testing"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/lab/programs"
)

func TestSettingWithNoValueIsNamedBesideTheOutput(t *testing.T) {
	t.Setenv(config.EnvAgent, "probe:\n  allowExec:\n")
	t.Setenv(config.EnvOnboarding, "{onboardingEndpoint: {host: a}, workloadGroup: {namespace: a, name: a}}")
	var out, warnings strings.Builder
	root := newRootCommand()
	root.SetOut(&out)
	root.SetErr(&warnings)
	root.SetArgs([]string{"config", "show", "--json", "--state-dir", t.TempDir(), "--join-token-file", os.DevNull, "--root-certs-file", os.DevNull})
	programs.Check(t, root.Execute())
	if !strings.HasPrefix(out.String(), "{") || !strings.Contains(warnings.String(), "line 2: probe.allowExec has no value, so it is true") {
		t.Errorf("it printed %q, and warned %q", &out, &warnings)
	}
}
