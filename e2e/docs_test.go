package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/programs"
)

// pages returns the text of the manual by path.
func pages(t *testing.T) map[string]string {
	texts := map[string]string{}
	for _, pattern := range []string{"../*.md", "../docs/*.md", "../docs/*/*.md"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			programs.Check(t, err)
			texts[path] = string(text)
		}
	}
	return texts
}

func anchors(page string) (found []string) {
	for _, heading := range regexp.MustCompile(`(?m)^##+ (.*)`).FindAllStringSubmatch(page, -1) {
		found = append(found, strings.ReplaceAll(regexp.MustCompile(`[^-\w ]`).ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return found
}

func TestTroubleshootingHasASectionForEveryCheck(t *testing.T) {
	var want []string
	for _, name := range check.Names() {
		page, anchor, _ := strings.Cut(name.Docs(), "#")
		want = append(want, anchor)
		if page != "docs/troubleshooting.md" {
			t.Errorf("%s points at %s", name, page)
		}
	}
	if got := anchors(pages(t)["../docs/troubleshooting.md"]); !slices.Equal(got, want) {
		t.Errorf("the sections are %v, and the checks %v", got, want)
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	all := pages(t)
	for path, page := range all {
		for _, link := range regexp.MustCompile(`\]\(([^)#:]*)#?([-\w]*)\)`).FindAllStringSubmatch(page, -1) {
			target := filepath.Join(filepath.Dir(path), link[1])
			if link[1] == "" {
				target = path
			}
			if _, err := os.Stat(target); err != nil || link[2] != "" && !slices.Contains(anchors(all[target]), link[2]) {
				t.Errorf("%s has the dead link %s", path, link[0])
			}
		}
	}
}

// Resources go to the API server, and the agent's documents to its loader. A test of
// package attest loads the identity files.
func TestYAMLExamplesInTheDocs(t *testing.T) {
	m := newMesh(t)
	resources := 0
	for path, page := range pages(t) {
		for _, match := range regexp.MustCompile("(?s)```yaml\n(.*?)```|<<'EOF'\n(.*?)EOF").FindAllStringSubmatch(page, -1) {
			example := match[1] + match[2]
			var err error
			switch {
			case strings.Contains(example, "kind: OnboardingConfiguration"):
				_, err = config.Load(config.Sources{OnboardingText: example})
			case strings.Contains(example, "kind: AgentConfiguration"):
				_, err = config.Load(config.Sources{AgentText: example, OnboardingText: "{onboardingEndpoint: {host: a}, workloadGroup: {namespace: a, name: a}}"})
			case strings.Contains(example, "kind: WorkloadConfiguration"):
				sources := config.Sources{WorkloadsDir: t.TempDir()}
				programs.Check(t, os.WriteFile(sources.WorkloadFiles("example").Settings[0], []byte(example), 0o600))
				declared, listErr := config.LoadWorkloads(sources)
				programs.Check(t, listErr)
				err = declared[0].Err
			case strings.HasPrefix(example, "apiVersion:"):
				var objects []*unstructured.Unstructured
				objects, err = cluster.Decode(example)
				for _, object := range objects {
					resources++
					object.SetNamespace(m.Namespace)
					if err := m.Client.Create(t.Context(), object, client.DryRunAll, client.FieldValidation("Strict")); err != nil {
						t.Errorf("%s: %v", path, err)
					}
				}
			default:
				_, err = yaml.YAMLToJSONStrict([]byte(example))
			}
			if err != nil {
				t.Errorf("%s: %v, in\n%s", path, err, example)
			}
		}
	}
	if resources == 0 {
		t.Error("no example was found")
	}
}

func TestEveryCommandHasHelpWithAnExample(t *testing.T) {
	t.Parallel()
	built, err := binaries()
	programs.Check(t, err)
	var visit func(command ...string)
	visit = func(command ...string) {
		help, err := programs.Output(exec.CommandContext(t.Context(), command[0], append(slices.Clone(command[1:]), "--help")...))
		if err != nil || !strings.Contains(help, "Examples:\n") {
			t.Errorf("%v has no example: %v", command, err)
		}
		_, children, _ := strings.Cut(help, "Available Commands:\n")
		children, _, _ = strings.Cut(children, "\n\n")
		for line := range strings.Lines(children) {
			if name := strings.Fields(line)[0]; name != "help" && name != "completion" {
				visit(append(slices.Clone(command), name)...)
			}
		}
	}
	visit(built.AgentCommand)
	visit(built.PlaneCommand)
}
