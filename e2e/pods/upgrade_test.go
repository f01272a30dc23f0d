package pods

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/booted"
	"mesh.internal/onboarding/lab/podcluster"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/lab/released"
)

func TestUpgradeFromTheRelease(t *testing.T) {
	c := sharedCluster(t)
	old, err := c.Released(t.Context())
	programs.Check(t, err)
	m := c.NewMesh(t, "upgrade")
	m.AddPod("web", "")
	for _, group := range []string{"ledger", "new-agent", "old-agent"} {
		m.AddGroup(group, "")
	}
	m.Apply(lab.NoRetries("web") + "\n---" + lab.NoRetries("ledger"))
	m.InstallPlane(old)
	pod, toPod := m.Pod("web"), m.Address("web", podcluster.HTTPPort)
	oldCommand := func(args string) string { return m.Run(fmt.Sprintf("%q %s", old.Command, args)) }
	expectCalls := func(vm *podcluster.Workload) {
		t.Helper()
		in, out := pod.AwaitCall(m.Address(vm.Name, podcluster.HTTPPort), vm.Name), vm.AwaitCall(toPod, pod.Name)
		if in.ServerID != m.Identity(vm.Name) || out.ClientID != m.Identity(vm.Name) {
			t.Errorf("the calls to and from %s were %+v and %+v", vm.Name, in, out)
		}
	}
	join := func(group string, agent podcluster.Release, token string) *podcluster.Workload {
		t.Helper()
		vm := m.BootHost(group, "")
		vm.Run(fmt.Sprintf("dpkg --install %s/%s/*.deb; onboarding-agent join %s", booted.Shared, agent.Name, token))
		expectCalls(vm)
		return vm
	}

	t.Log("the released agent joins the released plane")
	// It is its group's only host, so even a moment's withdrawal fails calls.
	vm := m.BootHost("ledger", "")
	vm.Run(m.JoinLine(old, "ledger"))
	expectCalls(vm)
	oldVersion := vm.Run("onboarding-agent version")
	if !strings.Contains(oldVersion, released.Commit) {
		t.Fatalf("the released plane installed %s", oldVersion)
	}
	oldToken := oldCommand("token create upgrade/old-agent")
	loads := map[string]podcluster.Load{"to the VM": pod.StartLoad(m.Address("ledger", podcluster.HTTPPort)), "from the VM": vm.StartLoad(toPod)}

	t.Log("a new agent joins the released plane")
	newAgent := join("new-agent", c.Current, oldCommand("token create upgrade/new-agent"))
	const sidecars = "pgrep --exact pilot-agent; pgrep --exact envoy"
	lasting := func() string {
		return vm.Run(sidecars) + "\n" + newAgent.Run(sidecars) + "\n" + m.Run(`kubectl get workloadautoregistrations,workloadentries --namespace upgrade \
			--output 'jsonpath={range .items[*]}{.kind} {.metadata.name} {.metadata.uid}{"\n"}{end}' | grep -E ' (ledger|new-agent)-'`)
	}
	before := lasting()
	expectUndisturbed := func(after string) {
		t.Helper()
		for _, host := range []*podcluster.Workload{vm, newAgent} {
			awaitLinkToARunningReplica(m, host)
		}
		for name, load := range loads {
			load.AwaitCalls(100)
			tally := load.Tally()
			if err := tally.Clean(); err != nil {
				t.Fatalf("after %s, %s: %v", after, name, err)
			}
			t.Logf("after %s, none of %d calls %s has failed", after, tally.Calls, name)
		}
		if now := lasting(); now != before {
			t.Fatalf("the sidecars' processes and the records were\n%s\nand after %s are\n%s", before, after, now)
		}
	}

	m.InstallPlane(c.Current)
	expectUndisturbed("the plane's upgrade")

	t.Log("the released agent joins the new plane, with a token from before the upgrade")
	oldAgent := join("old-agent", old, oldToken)

	t.Log("the released CLI works with the new plane")
	name := status(m, oldAgent).Host
	for _, command := range []string{"hosts", "hosts --json", "describe " + name} {
		if out := oldCommand(command); !strings.Contains(out, oldAgent.Address) {
			t.Errorf("`%s` printed\n%s", command, out)
		}
	}
	oldCommand("cordon " + name)
	pod.Await("curl --silent " + m.Address(oldAgent.Name, podcluster.HTTPPort) + " | grep 'no healthy upstream'")
	oldCommand("uncordon " + name)
	expectCalls(oldAgent)

	// The pasted line upgrades an agent from the plane, as the docs say.
	vm.Run(m.JoinLine(old, "ledger"))
	vm.Await("cmp /proc/$(systemctl show --value --property MainPID onboarding-agent)/exe /usr/bin/onboarding-agent")
	if now, want := vm.Run("onboarding-agent version"), newAgent.Run("onboarding-agent version"); now != want || now == oldVersion {
		t.Fatalf("the agent was %s and is %s, want %s", oldVersion, now, want)
	}
	vm.Await("onboarding-agent status | grep 'settings wait for the sidecar.s next replacement'")
	expectUndisturbed("the agent's upgrade")

	t.Log("the released commit's sidecar is replaced with no failed call")
	vm.Run("onboarding-agent restart")
	if now := lasting(); now == before {
		t.Fatalf("the restart has changed nothing of\n%s", now)
	}
	vm.Await("onboarding-agent status | grep Sidecar: | grep -v trial")
	for name, load := range loads {
		load.AwaitCalls(100)
		if tally := load.Tally(); tally.Clean() != nil {
			t.Errorf("after the swap, %s: %v", name, tally.Clean())
		}
	}
}

func status(m *podcluster.Mesh, vm *podcluster.Workload) (status lab.Status) {
	m.Check(json.Unmarshal([]byte(vm.Run("onboarding-agent status --json 2>/dev/null || true")), &status))
	return status
}

func awaitLinkToARunningReplica(m *podcluster.Mesh, vm *podcluster.Workload) {
	replicas := m.Run("kubectl get pods --output name --namespace " + podcluster.PlaneNamespace)
	vm.Await("onboarding-agent wait --timeout 1m")
	m.Eventually(vm.Name+" to be linked to one of "+replicas, func() error {
		if now := status(m, vm); !now.Serving || !now.Link.Connected || !strings.Contains(replicas, now.Link.Replica) {
			return fmt.Errorf("its status is %+v", now)
		}
		return nil
	})
}
