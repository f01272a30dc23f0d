package boot

import (
	"fmt"
	"strings"
	"testing"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

func TestBudgetAndSilenceAnnotations(t *testing.T) {
	for text, want := range map[string]string{"3": "3", "10%": "10%", "100%": "100%", "0": "1 warns", "101%": "1 warns", "-1": "1 warns", "two": "1 warns", "99999999999": "1 warns"} {
		spec := annotated(maxUnavailableAnnotation, text)
		budget := MaxUnavailable(groupOf(t, spec))
		equal(t, text, budget.String()+warnsOf(t, spec, maxUnavailableAnnotation), want)
	}
	for text, want := range map[string]string{"0s": "0s", "0": "0s", "5m": "5m0s", "169h": "1h0m0s warns", "-1s": "1h0m0s warns", "30": "1h0m0s warns"} {
		spec := annotated(maxSilenceAnnotation, text)
		equal(t, text, fmt.Sprint(MaxSilence(groupOf(t, spec)))+warnsOf(t, spec, maxSilenceAnnotation), want)
	}
}

func warnsOf(t *testing.T, spec, annotation string) string {
	if strings.Contains(strings.Join(templateOf(t, spec, Mesh{}).Warnings, ""), annotation) {
		return " warns"
	}
	return ""
}

func TestStoredInputsGiveTheSameBootConfig(t *testing.T) {
	template := templateOf(t, `metadata: {labels: {app: web}, annotations: {proxy.istio.io/config: "concurrency: 3"}}, template: {serviceAccount: web, ports: {http: 80}}, probe: {tcpSocket: {port: 80}}`,
		Mesh{Config: "trustDomain: example.com", ProxyConfigs: []ProxyConfigResource{{Name: "all", Fields: `{"proxyMetadata": {"A": "b"}}`}}})
	restored := Restore(template.Inputs(), Settings{DefaultMode: template.config.GetSidecar().GetMode()})
	equal(t, "the boot config", restored.For(Host{Name: "vm"}), template.For(Host{Name: "vm"}))
	equal(t, "the inputs", restored.Inputs(), template.Inputs())
	equal(t, "text that is damaged gives no template", Restore("{", Settings{}) == nil, true)
}

func TestDrainLimitIsATimeWithAUnit(t *testing.T) {
	for text, want := range map[string]string{"": "15m0s", "0s": "0s", "90s\n": "1m30s", "24h": "24h0m0s", "15": "warns", "-1s": "warns", "25h": "warns"} {
		limit, warning := drainLimit(text)
		got := (&onboardingv1.BootConfig{DrainLimit: limit}).LongestDrain().String()
		if warning != "" && limit == nil {
			got = "warns"
		}
		equal(t, text, got, want)
	}
}
