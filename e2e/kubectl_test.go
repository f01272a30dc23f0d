package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/programs"
)

func TestCommandsHaveTheHabitsOfKubectl(t *testing.T) {
	kubectl := programs.Need(t, "kubectl")
	m := newMesh(t)
	other := m.NewMesh(t)
	m.AddGroup("ledger", lab.Proxyless)
	other.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{Serves: []string{other.Namespace}})
	spent := plane.Token("ledger")
	name := m.StartHost(lab.HostOptions{Token: spent, Unpacked: true}).AwaitServing().Host
	foreign := other.StartHost(lab.HostOptions{Token: plane.Run("token", "create", "web", "-n", other.Namespace), Unpacked: true}).AwaitServing().Host

	// An administrator whose context has the mesh's namespace.
	bin, kubeconfig := t.TempDir(), filepath.Join(t.TempDir(), "config")
	config, err := os.ReadFile(m.Kubeconfig)
	m.Check(errors.Join(err, os.WriteFile(kubeconfig, config, 0o600), os.Symlink(kubectl, filepath.Join(bin, "kubectl"))))
	for _, called := range []string{"kubectl-onboarding", "kubectl_complete-onboarding", "onboarding-plane"} {
		m.Check(os.Symlink(m.PlaneCommand, filepath.Join(bin, called)))
	}
	m.Check(os.Symlink(m.AgentCommand, filepath.Join(bin, "onboarding-agent")))
	try := func(words ...string) (string, error) {
		cmd := exec.CommandContext(t.Context(), "/bin/sh", "-c", strings.Join(words, " "))
		cmd.Env = []string{"PATH=" + bin, "KUBECONFIG=" + kubeconfig, "HOME=" + bin, "P=--plane-namespace=" + plane.Namespace}
		return programs.Output(cmd)
	}
	run := func(script string) string {
		t.Helper()
		out, err := try(script)
		m.Check(err)
		return out
	}
	run("kubectl config set-context --current --namespace " + m.Namespace)

	own, both := m.Namespace+"/"+name, []string{m.Namespace + "/" + name, other.Namespace + "/" + foreign}
	slices.Sort(both)
	for script, want := range map[string]string{
		"kubectl onboarding hosts $P -o name":                                   own,
		"kubectl onboarding get hosts $P -A -o name":                            strings.Join(both, "\n"),
		"onboarding-plane hosts $P -o name":                                     strings.Join(both, "\n"),
		"onboarding-plane hosts $P -l 'app in (ledger,x)' -o name":              own,
		"kubectl onboarding hosts $P -o name -n " + other.Namespace:             other.Namespace + "/" + foreign,
		"kubectl onboarding get tokens $P -o name":                              m.Namespace + "/" + tokenRecord(m, spent).Name,
		"kubectl get war -l app=ledger -o jsonpath={..metadata.name}":           name,
		"onboarding-plane --version; onboarding-agent --version":                "onboarding-plane version dev\nonboarding-agent version dev",
		"kubectl __complete onboarding logs $P l":                               name + "\n:4",
		"onboarding-plane __complete evict $P " + other.Namespace + "/":         other.Namespace + "/" + foreign + "\n:4",
		"onboarding-plane __complete token create $P led":                       "ledger\n:4",
		"onboarding-plane __complete token revoke $P -n " + m.Namespace + " ''": tokenRecord(m, spent).Name + "\n:4",
		"onboarding-plane __complete hosts --context ''":                        "lab\n:4",
		"onboarding-plane __complete forget --state ''":                         "absent\n:4",
	} {
		if got := run(script); got != want {
			t.Errorf("`%s` printed %q, want %q", script, got, want)
		}
	}
	var described struct{ Name, State string }
	m.Check(yaml.Unmarshal([]byte(run("kubectl onboarding describe $P -o yaml "+name)), &described))
	if described.Name != name || described.State != "serving" {
		t.Errorf("-o yaml gave %+v", described)
	}
	expectParts(t, run("kubectl onboarding hosts $P --summary"), "SERVING", m.Namespace+"/ledger  1  ")
	expectParts(t, run("kubectl onboarding logs $P "+name), "linked to the plane")
	expectParts(t, run("kubectl onboarding logs --help"), "kubectl onboarding logs shop/")
	expectParts(t, run("kubectl get enrollments -A"), "HOST NAMESPACE")
	expectParts(t, run("onboarding-plane token create $P ledger --ttl 3650d 2>&1"), "Warning: whoever gets this token can join 1 host(s) to the mesh for 3650 day(s)")
	expectFailure(t, try, "onboarding-plane logs $P "+foreign, "did you mean "+other.Namespace+"/"+foreign)
	expectFailure(t, try, "onboarding-plane hosts $P --group "+m.Namespace+"/ledgr", "exit status 1", "did you mean "+m.Namespace+"/ledger?")
	expectFailure(t, try, "onboarding-plane token create $P x"+m.Namespace+"/ledger", `namespace "x`+m.Namespace+`" does not exist`, "did you mean "+m.Namespace+"/ledger?")

	for _, script := range []string{"hsots", "token lsit", "hosts --nope", "describe", "version x", "hosts -o table", "evict", "evict -l ' '", "evict --group a/b -l ''", "evict --group '' -l a=b", "label x", "describe a/b -n c", "token create x --ttl 3w"} {
		expectFailure(t, try, "onboarding-plane "+script, "exit status 2")
	}
	for _, script := range []string{"stauts", "config shwo", "status --nope", "status x"} {
		expectFailure(t, try, "onboarding-agent "+script, "exit status 2")
	}

	// The pasted line is left out: a shell must get it whole.
	for _, script := range []string{"onboarding-plane hosts $P --roots", "onboarding-plane hosts $P -o wide", "onboarding-plane describe $P " + name, "onboarding-plane doctor $P " + name,
		"onboarding-plane token list $P -o wide", "onboarding-plane --help", "onboarding-plane serve --help", "onboarding-plane forget --help", "onboarding-agent join --help"} {
		for line := range strings.Lines(run("COLUMNS=80 " + script)) {
			if len(line) > 81 {
				t.Errorf("`%s` has the line %q", script, line)
			}
		}
	}

	m.StartHost(lab.HostOptions{Token: spent})
	refused := regexp.MustCompile(`ledger-token-\S+\w`).FindString(awaitOutput(m, try, "kubectl get events --field-selector reason=JoinRefused", "ledger-token-"))
	expectFailure(t, try, "onboarding-plane describe $P "+refused, "was refused", "is spent")

	expectParts(t, run("kubectl onboarding evict $P --group ledger --dry-run=client 2>&1"), "(dry run)", "no other host of "+m.Namespace+"/ledger is serving")
	expectParts(t, run("kubectl onboarding label $P "+name+" mistyped-"), "is unchanged")

	// Somebody has chosen a cordon, so it is no warning.
	plane.Run("cordon", name)
	awaitOutput(m, try, "kubectl get events --field-selector reason=Cordoned", "Normal")
}
