package boot

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"
)

func TestHostMayAddOnlyHarmlessLabels(t *testing.T) {
	const open = `metadata: {labels: {app: web}}`
	limited := annotated(hostLabelsAnnotation, "rack, istio.io/rev")
	for _, c := range []struct{ spec, key, value, refusal string }{
		{open, "example.com/Rack.Row", "1.10", ""},
		{open, "app.kubernetes.io/version", "v1", ""},
		{open, "notistio.io/a", "b", ""},
		{open, "app", "database", `the group sets it to "web"`},
		{open, "a b", "c", "not a valid"},
		{open, "a", "b\nc", "not a valid"},
		{open, "istio", "ingressgateway", "reserved"},
		{open, "istio-locality", "us", "reserved"},
		{open, "istio.io/rev", "canary", "reserved"},
		{open, "security.istio.io/tlsMode", "disabled", "reserved"},
		{open, "topology.kubernetes.io/zone", "a", "reserved"},
		{open, "x.k8s.io/a", "b", "reserved"},
		{open, "onboarding.mesh.internal/group", "other", "reserved"},
		{limited, "rack", "1", ""},
		{limited, "row", "1", "does not list it"},
		{limited, "istio.io/rev", "canary", "reserved"},
		{annotated(hostLabelsAnnotation, ""), "rack", "1", "does not list it"},
	} {
		accepted, warnings := HostLabels(groupOf(t, c.spec), map[string]string{c.key: c.value})
		allowed, warning := c.refusal == "", strings.Join(warnings, "\n")
		if (accepted[c.key] == c.value) != allowed || (warning == "") != allowed || !strings.Contains(warning, c.refusal) {
			t.Errorf("%s=%q in {%s}: accepted %v, warned %q; want refusal %q", c.key, c.value, c.spec, accepted, warning, c.refusal)
		}
	}
	if _, warnings := HostLabels(groupOf(t, open), map[string]string{"app": "web"}); len(warnings) > 0 {
		t.Errorf("a host that repeats its group's label is told %q", warnings)
	}
}

func TestGroupLabelsWinAndNameTheCanonicalService(t *testing.T) {
	group := groupOf(t, `metadata: {labels: {app: a, tier: a, security.istio.io/tlsMode: disabled}}, template: {labels: {tier: b, app.kubernetes.io/name: shop}}`)
	equal(t, "the labels", Labels(group, map[string]string{"app": "host", "version": "v2"}), map[string]string{
		"app": "a", "tier": "b", "app.kubernetes.io/name": "shop", "version": "v2",
		tlsModeLabel: "disabled", canonicalNameLabel: "shop", canonicalRevisionLabel: "v2",
	})
}

func TestLongGroupNameGivesAValidLabel(t *testing.T) {
	group := groupOf(t, "")
	group.Name = strings.Repeat("a", 200)
	if problems := validation.IsValidLabelValue(Labels(group, nil)[canonicalNameLabel]); len(problems) > 0 {
		t.Error(problems)
	}
}
