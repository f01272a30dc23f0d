package e2e

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab/programs"
)

const module = "mesh.internal/onboarding/"

func within(pkg, tree string) bool { return strings.HasPrefix(pkg+"/", tree+"/") }

func goList(t *testing.T, args ...string) []string {
	t.Helper()
	out, err := programs.Output(exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...))
	programs.Check(t, err)
	return strings.Split(out, "\n")
}

func TestImportsPointOneWay(t *testing.T) {
	// What each tree may import of this module, besides itself. Tests are exempt.
	allowed := map[string][]string{
		"api":                  nil,
		"backoff":              nil,
		"identity":             {"api", "backoff"},
		"sidecar":              {"api", "backoff"},
		"agent":                {"api", "backoff", "identity", "sidecar"},
		"plane":                {"api", "backoff", "packaging", "terminal"},
		"cmd/onboarding-agent": {"api", "identity", "sidecar", "agent", "terminal"},
		"cmd/onboarding-plane": {"api", "backoff", "plane", "terminal"},
		"terminal":             {"api"},
		"lab":                  {"api", "identity", "sidecar", "agent", "plane"},
		"e2e":                  nil,
		"packaging":            {"api"},
		"systemd":              nil,
	}
	for _, line := range goList(t, "-f", `{{if .GoFiles}}{{.ImportPath}} {{join .Imports " "}}{{end}}`, module+"...") {
		pkg, imports, _ := strings.Cut(line, " ")
		var trees []string
		for tree, others := range allowed {
			if within(pkg, module+tree) {
				trees = append([]string{tree}, others...)
			}
		}
		if trees == nil {
			t.Errorf("%s is outside the layout; move it, or give its tree a rule here", pkg)
			continue
		}
		for imported := range strings.FieldsSeq(imports) {
			if strings.HasPrefix(imported, module) && !slices.ContainsFunc(trees, func(tree string) bool { return within(imported, module+tree) }) {
				t.Errorf("%s imports %s, but may import only %s", pkg, imported, strings.Join(trees, ", "))
			}
		}
	}
}

func TestAgentLinksNothingOfTheCluster(t *testing.T) {
	const kubernetes, management = "a host never talks to the Kubernetes API", "only the plane calls a cloud's management API"
	linked := goList(t, "-deps", module+"cmd/onboarding-agent")
	for _, ban := range []struct{ tree, except, why string }{
		{module + "plane", "", "the two sides share only api"},
		{module + "lab", "", "the lab is for tests"},
		{"k8s.io", "", kubernetes},
		{"sigs.k8s.io", "", kubernetes},
		{"istio.io", "", "the plane computes all that depends on Istio's types"},
		{"github.com/aws/aws-sdk-go-v2/service", "", management},
		{"github.com/Azure", "", management},
		{"google.golang.org/api", "", management},
		{"cloud.google.com/go", "cloud.google.com/go/compute/metadata", management},
	} {
		for _, pkg := range linked {
			if within(pkg, ban.tree) && pkg != ban.except {
				t.Errorf("the agent links %s, but %s", pkg, ban.why)
			}
		}
	}
}
