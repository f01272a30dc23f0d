package config_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/lab/programs"
)

func TestSettingWithNoValueLoadsAndIsNamed(t *testing.T) {
	for _, c := range []struct{ onboarding, agent, want string }{
		{agent: "probe:\n  allowExec:\n", want: "line 2: probe.allowExec has no value, so it is true; give it one"},
		{agent: "probe: {allow_exec: ~}", want: "line 1: probe.allowExec has no value, so it is true"},
		{agent: `{"dns": {"enabled": null}}`, want: "dns.enabled has no value, so it is true"},
		{agent: "sidecar:\n  adminPort: # 15100\n", want: "sidecar.adminPort has no value, so it is ignored"},
		{agent: "settings: {connection: {timeout: }}", want: "settings.connection.timeout has no value"},
		{agent: "capture:\n  excludeUsers:\n", want: "capture.excludeUsers has no value"},
		{agent: "host: {none: null}", want: "host.none has no value, so it is ignored"},
		{onboarding: edit("INTERNET", ""), want: "line 13: settings.connectedOver has no value"},
		{onboarding: edit(`"1.10"`, ""), want: `workload.labels["example.com/Build_Tag"] has no value, so it is empty`},
		// None of these leaves anything in doubt.
		{agent: everyAgentField},
		{agent: "host:\n  none:\n"},
		{agent: "probe:\n#  allowExec: false\n"},
		{agent: "probe:\n  allowExec:\n  allowExec: false\n"},
		{onboarding: edit(`"1.10"`, `""`)},
	} {
		if c.onboarding == "" {
			c.onboarding = clean
		}
		sources := config.Sources{OnboardingText: c.onboarding, AgentFile: file(t, c.agent)}
		mustLoad(t, sources)
		if got := config.Blanks(sources); len(got) != min(len(c.want), 1) || !strings.Contains(strings.Join(got, ""), c.want) {
			t.Errorf("%q gave %q, want %q", c.agent, got, c.want)
		}
	}
}

func TestLookingForBlanksLeavesAPipeToBeLoaded(t *testing.T) {
	read, write, err := os.Pipe()
	programs.Check(t, err)
	defer read.Close()
	fmt.Fprint(write, "probe: {allowExec: false}")
	write.Close()
	sources := config.Sources{OnboardingText: clean, AgentFile: fmt.Sprint("/proc/self/fd/", read.Fd())}
	config.Blanks(sources)
	if mustLoad(t, sources).Agent.Probe.AllowExec {
		t.Error("the setting was lost")
	}
}
