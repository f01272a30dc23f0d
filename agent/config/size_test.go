package config_test

import (
	"fmt"
	"strings"
	"testing"

	"mesh.internal/onboarding/agent/config"
)

func TestLargeDocumentIsNotBlamedOnAliases(t *testing.T) {
	var keys strings.Builder
	for i := range 50_000 {
		fmt.Fprintf(&keys, "k%d: v\n", i)
	}
	for text, want := range map[string]string{
		keys.String():                      "it holds 100001 keys and values, and the limit is 20000",
		keys.String() + "a: &a x\nb: *a\n": "it holds 100005 keys and values, and the limit is 20000",
	} {
		_, err := load(t, config.Sources{OnboardingText: clean, AgentText: text})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "alias") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
