package boot

import (
	"strings"
	"testing"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab/programs"
)

func TestAnnotationChoosesTheDefaults(t *testing.T) {
	generations := map[string]bool{}
	for spec, want := range map[string]uint32{"": 0, annotated(onboardingv1.DefaultsAnnotation, "1"): 1, annotated(onboardingv1.DefaultsAnnotation, "2"): 2} {
		sidecar := templateOf(t, spec, Mesh{}).For(Host{}).GetSidecar()
		equal(t, spec, sidecar.GetDefaults(), want)
		generations[sidecar.GetGeneration()] = true
	}
	equal(t, "distinct generations", len(generations), 3)

	group := groupOf(t, "")
	group.Annotations = map[string]string{onboardingv1.DefaultsAnnotation: "2"}
	template, err := build(group, Mesh{})
	programs.Check(t, err)
	equal(t, "by the group's own annotation", template.For(Host{}).GetSidecar().GetDefaults(), 2)

	for _, value := range []string{"", "0", "3", "v2", "2.0", "true"} {
		_, err := build(groupOf(t, annotated(onboardingv1.DefaultsAnnotation, value)), Mesh{})
		says(t, err, onboardingv1.DefaultsAnnotation, `use "1" or "2"`)
	}
}

// These are what the first release computes. Any other would restart every sidecar when the plane is upgraded.
func TestGenerationsAreThoseOfTheRelease(t *testing.T) {
	const ports = "template: {ports: {http: 8080}}, "
	for spec, want := range map[string]string{
		ports: "b86ad3f4614a",
		ports + annotated(interceptionAnnotation, "NONE"):    "6561035f36d2",
		ports + annotated(templatesAnnotation, "grpc-agent"): "3b3535206177",
	} {
		equal(t, spec, templateOf(t, spec, Mesh{}).Generation(""), want)
	}
}

func TestHostOnOlderDefaultsIsWarned(t *testing.T) {
	asks := func(version string) string { return annotated(onboardingv1.DefaultsAnnotation, version) }
	for _, c := range []struct {
		spec    string
		follows uint32
		want    string
	}{
		{"", 1, `take plaintext while the agent is stopped; annotate the WorkloadGroup with onboarding.mesh.internal/defaults: "2"`},
		{annotated(interceptionAnnotation, "NONE"), 1, "no listener"},
		{annotated(templatesAnnotation, "grpc-agent"), 1, ""},
		{"", 2, ""},
		{"", 0, ""},
		{asks("1"), 1, ""},
		{asks("1"), 0, ""},
		{asks("2"), 1, "until a change to the group"},
		{asks("2"), 2, ""},
		{asks("2"), 0, "upgrade the agent"},
	} {
		template := templateOf(t, c.spec, Mesh{})
		got := strings.Join(template.DefaultsWarnings(&onboardingv1.SidecarState{Generation: "a", Defaults: c.follows}), "\n")
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%+v warns %q", c, got)
		}
		equal(t, "the warnings of a host with no sidecar", template.DefaultsWarnings(&onboardingv1.SidecarState{Defaults: c.follows}), nil)
	}
}
