package pods

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab/podcluster"
	"mesh.internal/onboarding/lab/programs"
)

// Once the faults are staged, nothing runs on a host.
func TestTeamFindsAndFixesFiveFaultsWithNoShell(t *testing.T) {
	c := sharedCluster(t)
	m := c.NewMesh(t, "team")
	m.AddPod("web", "")
	m.AddGroup("ledger", "")
	m.AddGroup("billing", "")
	release := c.Current
	release.RegistryRootValues += " --set rbac.aggregateToEdit=true"
	m.InstallPlane(release)
	m.Run(fmt.Sprintf(`ln -sf %q "$(dirname "$(command -v kubectl)")/kubectl-onboarding"
		kubectl create rolebinding developer --namespace team --clusterrole edit --user developer
		kubectl create rolebinding reader --namespace team --clusterrole view --user reader`, release.Command))
	as := func(user string) func(string) string {
		kubeconfig, err := c.KubeconfigOfUser(user, m.Namespace)
		m.Check(err)
		return func(script string) string { return "export KUBECONFIG=" + kubeconfig + "; exec 2>&1; " + script }
	}
	developer, reader := as("developer"), as("reader")
	finds := func(command, clue string) {
		t.Helper()
		m.Await(developer(fmt.Sprintf(`out=$(kubectl onboarding %s) || true; echo "$out" | grep -qE %q || { echo "$out"; false; }`, command, clue)))
	}
	join := func(name, group string) (*podcluster.Workload, string) {
		vm := m.BootHost(name, "")
		line := m.PastedLine(m.Run(developer("kubectl onboarding token create " + group)))
		vm.Run("(" + line + ") >/var/log/join 2>&1 &")
		finds("hosts --group "+group, group+"-token-")
		return vm, m.Run(developer("kubectl onboarding hosts -o name --group " + group))
	}
	pod, ledgerAddress := m.Pod("web"), m.Address("ledger", podcluster.HTTPPort)

	// The first two faults are there when the host joins.
	m.Run(`kubectl --namespace team delete serviceaccount billing
		kubectl --namespace team patch workloadgroup billing --type merge --patch '{"spec": {"probe": {"httpGet": {"port": 8999}}}}'`)
	ledger, ledgerName := join("ledger", "ledger")
	billing, billingName := join("billing", "billing")
	pod.AwaitCall(ledgerAddress, ledger.Name)

	t.Log("1: a service account is missing")
	finds("describe "+billingName, "NoServiceAccount")
	m.Run(developer("kubectl create serviceaccount billing"))

	t.Log("2: a probe has the wrong port")
	finds("doctor "+billingName, "FAIL +probe.*8999")
	finds("logs --since 1h "+billingName, "does not serve.*8999")
	m.Run(developer(fmt.Sprintf(`kubectl patch workloadgroup billing --type merge --patch '{"spec": {"probe": {"httpGet": {"port": %d}}}}'`, podcluster.HTTPPort)))
	pod.AwaitCall(m.Address("billing", podcluster.HTTPPort), billing.Name)

	t.Log("3: somebody has left a cordon behind")
	m.Run("kubectl onboarding cordon --reason 'kernel update' " + ledgerName)
	pod.Await("curl --silent " + ledgerAddress + " | grep 'no healthy upstream'")
	finds("describe "+ledgerName, "cordon by admin: kernel update")
	m.Run(developer("kubectl onboarding uncordon --wait " + ledgerName))
	pod.AwaitCall(ledgerAddress, ledger.Name)

	t.Log("4: no host has the label that the primary's Service selects")
	m.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: primary}, spec: {selector: {app: ledger, role: primary}, ports: [{name: http, port: %d}]}}`, podcluster.HTTPPort))
	pod.Await("curl --silent " + m.Address("primary", podcluster.HTTPPort) + " | grep 'no healthy upstream'")
	finds("hosts -l role=primary", "No host matches")
	m.Run(developer("kubectl onboarding label --group ledger role=primary"))
	pod.AwaitCall(m.Address("primary", podcluster.HTTPPort), ledger.Name)

	t.Log("5: Envoy has closed its inbound listeners")
	billing.Run("curl --silent --fail --request POST 'localhost:15000/drain_listeners?inboundonly'")
	pod.Await("curl --silent " + m.Address("billing", podcluster.HTTPPort) + " | grep 'upstream connect error'")
	finds("proxy-config "+billingName+" stats", "listener_manager.listener_stopped: [1-9]")
	finds("logs --sidecar "+billingName, "Envoy proxy is ready")
	m.Run(developer("kubectl onboarding restart " + billingName))
	pod.AwaitCall(m.Address("billing", podcluster.HTTPPort), billing.Name)

	t.Log("a pod with no sidecar, as Prometheus is, can scrape a host in transparent mode after a swap")
	m.Await(fmt.Sprintf("curl --silent --fail %s:15020/stats/prometheus | grep -c '^envoy_server_live'", billing.Address))

	t.Log("view changes nothing")
	if out := m.Run(reader("kubectl onboarding hosts; kubectl onboarding describe " + ledgerName)); strings.Count(out, "serving") < 2 {
		t.Errorf("the reader sees\n%s", out)
	}
	for _, command := range []string{
		"onboarding cordon HOST", "onboarding uncordon HOST", "onboarding evict HOST", "onboarding readmit HOST", "onboarding forget --force HOST", "onboarding restart HOST",
		"onboarding label HOST a=b", "onboarding logs HOST", "onboarding proxy-config HOST log --level debug", "onboarding token create ledger", "onboarding brake release ledger",
		"delete war --all", "delete workloadentries --all", "delete jointokens --all", "label workloadgroup ledger a=b",
	} {
		out, err := programs.Output(m.Shell(t.Context(), reader("kubectl "+strings.Replace(command, "HOST", ledgerName, 1))))
		if err == nil || !strings.Contains(out, "forbidden") {
			t.Errorf("for the reader, `kubectl %s` gave %v: %s", command, err, out)
		}
	}
	if rights := m.Run(reader("kubectl auth can-i --list")); regexp.MustCompile(`(onboarding|istio).*(create|update|patch|delete)|hostrequests`).MatchString(rights) {
		t.Errorf("the reader has these rights:\n%s", rights)
	}
	for _, user := range []func(string) string{developer, reader} {
		m.Run(user("! kubectl get enrollments,secrets,configmaps --namespace " + podcluster.PlaneNamespace))
	}
}
