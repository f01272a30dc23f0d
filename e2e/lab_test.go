package e2e

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
)

// demoCommand is what make demo runs without root, with a temporary directory of its own.
func demoCommand(t *testing.T) (demo *exec.Cmd, tmp string) {
	t.Helper()
	t.Parallel()
	built, err := binaries()
	programs.Check(t, err)
	for _, name := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "helm"} {
		programs.Need(t, name)
	}
	path, err := programs.Build(t.Context(), "lab/cmd/lab", false)
	programs.Check(t, err)
	// A group's directory, unlike a test's, is short and open to the sidecar's account.
	group, err := process.NewGroup(t.Context())
	programs.Check(t, err)
	t.Cleanup(func() { programs.Check(t, group.Close()) })
	demo = exec.CommandContext(t.Context(), path, "demo", "-no-pods")
	demo.Env = append(os.Environ(), "TMPDIR="+group.Dir,
		"ONBOARDING_LAB_ONBOARDING_AGENT="+built.AgentCommand, "ONBOARDING_LAB_ONBOARDING_PLANE="+built.PlaneCommand)
	return demo, group.Dir
}

// checkNothingLeft looks for files in dir, and for processes that work in it.
func checkNothingLeft(t *testing.T, dir string) {
	t.Helper()
	if left, err := filepath.Glob(filepath.Join(dir, "onboarding-*")); len(left) > 0 || err != nil {
		t.Errorf("files are left: %v, %v", left, err)
	}
	links, err := filepath.Glob("/proc/[0-9]*/cwd")
	programs.Check(t, err)
	for _, link := range links {
		if cwd, _ := os.Readlink(link); strings.HasPrefix(cwd, dir+"/") {
			t.Errorf("a process is left: %s is %s", link, cwd)
		}
	}
}

func TestDemo(t *testing.T) {
	demo, tmp := demoCommand(t)
	screen, err := programs.Output(demo)
	programs.Check(t, err)
	for _, want := range []string{
		"AGENT CONNECTED",
		"caller spiffe://cluster.local/ns/demo/sa/web\n         server spiffe://cluster.local/ns/demo/sa/ledger",
		"403 RBAC: access denied",
		"caller spiffe://cluster.local/ns/demo/sa/ledger\n         server spiffe://cluster.local/ns/demo/sa/web",
	} {
		if !strings.Contains(screen, want) {
			t.Errorf("the demo did not print %q:\n%s", want, screen)
		}
	}
	checkNothingLeft(t, tmp)
}

func TestInterruptedDemoLeavesNothing(t *testing.T) {
	demo, tmp := demoCommand(t)
	screen, err := demo.StdoutPipe()
	programs.Check(t, err)
	var complaint strings.Builder
	demo.Stderr = &complaint
	programs.Check(t, demo.Start())
	for lines := bufio.NewScanner(screen); lines.Scan(); {
		if strings.Contains(lines.Text(), "Joining") {
			programs.Check(t, demo.Process.Signal(syscall.SIGINT))
		}
	}
	if err := demo.Wait(); err == nil || !strings.HasSuffix(complaint.String(), "interrupted\n") {
		t.Errorf("the demo ended with %v:\n%s", err, complaint.String())
	}
	checkNothingLeft(t, tmp)
}
