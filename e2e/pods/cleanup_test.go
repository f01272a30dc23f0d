package pods

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
)

// machineState is what the cluster could change outside its namespaces, and must not. Other programs
// come and go meanwhile, so of mounts, links and rules it has only those that the cluster could have made.
func machineState(t *testing.T) string {
	state, err := programs.Output(exec.CommandContext(t.Context(), "sh", "-c", `exec 2>&1
		cat /etc/hosts; hostname; grep 10.77.0.2 /etc/resolv.conf; grep -c onboarding-run- /proc/self/mountinfo
		ls /sys/class/net | grep -Ex 'lan|host[0-9]+'; nft list ruleset | grep -c 10.78.0.1
		cd /proc/sys; grep . vm/overcommit_memory kernel/panic* kernel/keys/root_max* net/ipv4/ip_forward net/netfilter/nf_conntrack_max
		ls -d /var/lib/kubelet /var/lib/containerd /var/log/pods /run/containerd /opt/containerd /usr/libexec/kubernetes; true`))
	programs.Check(t, err)
	return state
}

// The demo has a cluster of its own. This kills it once the pod has called the VM.
func TestDemoAsRootAndWhatKillingItLeaves(t *testing.T) {
	programs.NeedRoot(t, "run pods")
	program, err := programs.Build(t.Context(), "lab/cmd/lab", false)
	programs.Check(t, err)
	// A group's directory, unlike a test's, is short and open to every account.
	group, err := process.NewGroup(t.Context())
	programs.Check(t, err)
	t.Cleanup(func() { programs.Check(t, group.Close()) })
	before := machineState(t)

	demo := exec.CommandContext(t.Context(), program, "demo")
	demo.Env = append(os.Environ(), "TMPDIR="+group.Dir)
	output, err := demo.StdoutPipe()
	programs.Check(t, err)
	demo.Stderr = demo.Stdout
	programs.Check(t, demo.Start())
	var screen strings.Builder
	var running leftovers
	for lines := bufio.NewScanner(output); lines.Scan(); {
		fmt.Fprintln(&screen, lines.Text())
		if strings.Contains(lines.Text(), "without pods") {
			programs.Unavailable(t, screen.String())
		}
		if strings.Contains(lines.Text(), "An AuthorizationPolicy") {
			// Or it would go on, and clean up by itself.
			programs.Check(t, demo.Process.Signal(syscall.SIGSTOP))
			running = findLeftovers(t, group.Dir)
			if during := machineState(t); during != before {
				t.Errorf("the machine had\n%s\nand with the cluster up has\n%s", before, during)
			}
			break
		}
	}
	programs.Check(t, demo.Process.Kill())
	if err := demo.Wait(); err == nil || !strings.Contains(err.Error(), "killed") {
		t.Fatalf("the demo ended by itself, with %v:\n%s", err, &screen)
	}
	for _, want := range []string{"caller " + lab.Identity("demo", "web"), "server " + lab.Identity("demo", "ledger")} {
		if !strings.Contains(screen.String(), want) {
			t.Errorf("the demo did not print %q:\n%s", want, &screen)
		}
	}
	lab.Eventually(t, "all of the cluster to go", running.gone)
}

// leftovers are paths that must not outlast a cluster: its directory, its cgroups and its processes.
type leftovers []string

func findLeftovers(t *testing.T, tmp string) leftovers {
	dirs, err := filepath.Glob(filepath.Join(tmp, "onboarding-run-*"))
	if err != nil || len(dirs) != 1 {
		t.Fatalf("the demo's directories are %v: %v", dirs, err)
	}
	// The node's processes are in its cgroups, and the others work in its directory.
	found, err := programs.Output(exec.CommandContext(t.Context(), "sh", "-c", `find /sys/fs/cgroup -type d -name "${0##*/}"
		grep -l "${0##*/}" /proc/[0-9]*/cgroup; find /proc/[0-9]*/cwd -maxdepth 0 -lname "$0"; true`, dirs[0]))
	programs.Check(t, err)
	for _, kind := range []string{"/sys/fs/cgroup/", "/cgroup\n", "/cwd"} {
		if !strings.Contains(found, kind) {
			t.Fatalf("the running cluster shows no %q:\n%s", kind, found)
		}
	}
	return append(strings.Fields(found), dirs[0])
}

func (l leftovers) gone() (err error) {
	for _, path := range l {
		if _, statErr := os.Stat(path); statErr == nil {
			err = errors.Join(err, fmt.Errorf("%s is left", path))
		}
	}
	return err
}
