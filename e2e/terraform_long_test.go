//go:build long

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/cloudmock"
	"mesh.internal/onboarding/lab/netns"
	"mesh.internal/onboarding/lab/programs"
)

// tofuProject is a directory with a copy of the modules in terraform/, where OpenTofu has only loopback and a mirror on disk.
type tofuProject struct {
	t            *testing.T
	network      *netns.Namespace
	dir, program string
}

func newTofuProject(t *testing.T) tofuProject {
	p := tofuProject{t: t, network: netns.New(t), dir: t.TempDir(), program: programs.Need(t, "tofu")}
	runIn(t, "..", fmt.Sprintf(`cp -r examples/terraform %[1]q
		for file in e2e/testdata/terraform/*; do cp $file %[1]q/terraform/$(basename $file .tftest.hcl); done`, p.dir))
	// conda-forge files the providers under Terraform's registry, and OpenTofu looks under its own.
	registry := p.run("terraform/aws", `tofu get >&2; tofu providers | sed -n 's|.*provider\[\(.*\)/aws].*|\1|p' | head -n 1`)
	for name, major := range map[string]int{"aws": 6, "google": 7, "azurerm": 4} {
		provider, err := programs.TerraformProvider(t.Context(), name, major)
		programs.Check(t, err)
		runIn(t, provider, fmt.Sprintf(`for build in */*; do mkdir -p %[1]q/${build%%/*}; ln -s "$PWD/$build" %[1]q/$build; done`, filepath.Join(p.dir, "mirror", registry, name)))
	}
	p.write("tofurc", fmt.Sprintf("provider_installation {\n  filesystem_mirror {\n    path = %q\n  }\n}\n", p.dir+"/mirror"))
	return p
}

func (p tofuProject) write(name, content string) string {
	path := filepath.Join(p.dir, name)
	programs.Check(p.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// run gives a script none of the user's settings or credentials.
func (p tofuProject) run(dir, script string) string {
	p.t.Helper()
	return p.network.Shell(fmt.Sprintf(`tofu() { env -i HOME=%[1]q TF_CLI_CONFIG_FILE=%[1]q/tofurc TF_CLI_ARGS=-no-color %[2]q "$@"; }
		cd %[1]q/%[3]s; %[4]s`, p.dir, p.program, dir, script))
}

// test runs a module's tests, and returns the policy of the last one that applied it.
func (p tofuProject) test(module string, variables map[string]string) (policy string) {
	p.t.Helper()
	encoded, err := json.Marshal(variables)
	programs.Check(p.t, err)
	p.write("terraform/"+module+"/terraform.tfvars.json", string(encoded))
	passed := false
	for line := range strings.Lines(p.run("terraform/"+module, "tofu init >&2; tofu validate >&2; tofu test -json -verbose || true")) {
		var event struct {
			Diagnostic *struct{ Summary, Detail string }
			Summary    struct {
				Status string
				Passed int
			} `json:"test_summary"`
			State *struct {
				Values struct {
					Outputs struct{ Policy struct{ Value string } }
				}
			} `json:"test_state"`
		}
		programs.Check(p.t, json.Unmarshal([]byte(line), &event))
		if event.Diagnostic != nil {
			p.t.Errorf("%s: %s", event.Diagnostic.Summary, event.Diagnostic.Detail)
		}
		if event.State != nil {
			policy = event.State.Values.Outputs.Policy.Value
		}
		passed = event.Summary.Status == "pass" && event.Summary.Passed > 0
	}
	if !passed {
		p.t.Fatalf("the tests of the module %s did not pass", module)
	}
	return policy
}

func TestLongTerraformModulesAdmitOnlyTheirOwnInstances(t *testing.T) {
	for module, c := range map[string]struct {
		member, stranger cloudmock.VM
		// strangerLacks is the field that the plane names to the stranger.
		strangerLacks string
		// others changes one value of the member's identity for each field of the policy.
		others map[string][2]string
	}{
		"aws": {
			cloudmock.VM{Provider: cloudmock.AWS, Role: "shop-ledger"}, cloudmock.VM{Provider: cloudmock.AWS, Role: "other"}, "iamRoleNames",
			map[string][2]string{
				"partitions": {`"partition":"aws"`, `"partition":"aws-cn"`}, "accounts": {cloudmock.Account, cloudmock.RoleAccount},
				"regions": {"us-east-1", "us-east-2"}, "iamRoleNames": {"shop-ledger", "other"},
			},
		},
		"gcp": {
			cloudmock.VM{Provider: cloudmock.GCP}, cloudmock.VM{Provider: cloudmock.GCP, Region: "us-east4"}, "regions",
			map[string][2]string{"projects": {cloudmock.Project, "other-prod"}, "regions": {"us-central1", "us-east4"}, "serviceAccounts": {"ledger@", "other@"}},
		},
		"azure": {
			cloudmock.VM{Provider: cloudmock.Azure, ResourceGroup: "shop-ledger", ScaleSet: "shop-ledger", Name: "0"},
			cloudmock.VM{Provider: cloudmock.Azure, ResourceGroup: "other", ScaleSet: "shop-ledger", Name: "1"}, "resourceGroups",
			map[string][2]string{"subscriptions": {cloudmock.Subscription, cloudmock.ChinaSubscription}, "resourceGroups": {"shop-ledger", "other"}},
		},
	} {
		t.Run(module, func(t *testing.T) {
			m, clouds, project := newMesh(t), cloudmock.ForTest(t), newTofuProject(t)
			group := func(name string) string {
				return fmt.Sprintf(`{apiVersion: networking.istio.io/v1, kind: WorkloadGroup, metadata: {name: %[1]s, namespace: %[2]s, labels: {app: %[1]s}},
					spec: {%[3]s, template: {ports: {grpc: %[4]d}}}}`, name, m.Namespace, lab.Proxyless, m.AppPort)
			}
			m.Apply(group("ledger"))
			plane := m.StartPlane(lab.PlaneOptions{Flags: []string{"--identity-config", clouds.ConfigFile()}})
			policy := project.test(module, map[string]string{"user_data": plane.Run("cloud-init", m.Namespace+"/ledger") + "\n"})

			// The instances boot before anybody can apply the output.
			member := startOnCloud(m, plane, "ledger", clouds.Launch(c.member))
			member.Await("to be refused", func(s lab.Status) bool { return s.Link.Reason != "" })
			m.Apply(policy)
			member.AwaitServing()
			awaitBarred(startOnCloud(m, plane, "ledger", clouds.Launch(c.stranger)), c.strangerLacks+" does not match")

			identity, err := json.Marshal(member.Registration().Spec.Identity)
			m.Check(err)
			manifests := project.write("manifests.yaml", strings.Join([]string{policy, group("ledger"), group("payroll")}, "\n---\n"))
			check := func(identity, group string) (string, error) {
				return plane.Try("policy", "check", "-f", manifests, "--identity", project.write("host.json", identity), "--group", m.Namespace+"/"+group)
			}
			if out, err := check(string(identity), "ledger"); err != nil {
				t.Errorf("policy check refuses the member: %s, %v", out, err)
			}
			if out, err := check(string(identity), "payroll"); err == nil || !strings.Contains(out, "payroll") {
				t.Errorf("for another group, policy check printed %q, %v", out, err)
			}
			for field, change := range c.others {
				if out, err := check(strings.ReplaceAll(string(identity), change[0], change[1]), "ledger"); err == nil || !strings.Contains(out, field+" does not match") {
					t.Errorf("with %s, policy check printed %q, %v", change[1], out, err)
				}
			}
		})
	}
}

func TestLongTerraformModulesCheckTheUserData(t *testing.T) {
	m, project := newMesh(t), newTofuProject(t)
	m.AddGroup("ledger", lab.Proxyless)
	plane, group := m.StartPlane(lab.PlaneOptions{}), m.Namespace+"/ledger"
	project.test("join", map[string]string{
		"user_data": plane.Run("cloud-init", group) + "\n", "token_user_data": plane.Run("cloud-init", group, "--token") + "\n",
	})
}

func TestLongTerraformIsFormattedAndValidAsTheDocsUseIt(t *testing.T) {
	t.Parallel()
	project := newTofuProject(t)
	project.write("user-data", "")
	project.write("main.tf", blockOf(t, "many-hosts.md", `module "`)+"\n"+blockOf(t, "many-hosts.md", `provider "`))
	if out := project.run(".", "tofu fmt -check -diff -recursive >&2; tofu init >&2; tofu validate -json || true"); !strings.Contains(out, `"diagnostics": []`) {
		t.Errorf("tofu validate printed\n%s", out)
	}
}
