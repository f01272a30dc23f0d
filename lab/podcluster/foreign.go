package podcluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"k8s.io/client-go/tools/clientcmd"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
)

const (
	// foreignPrograms is where a foreign pod or VM gets the application. Any account can write there.
	foreignPrograms = "/var/tmp/onboarding-acceptance"
	foreignUnit     = "onboarding-acceptance"
	madeAccounts    = "serviceaccounts subject peer other outsider"
	// madeKinds are all else that the parity suite makes in a namespace.
	madeKinds = "pods,services,workloadgroups,jointokens,peerauthentications,authorizationpolicies,requestauthentications," +
		"virtualservices,destinationrules,serviceentries,gateways.networking.istio.io,envoyfilters,telemetries"
)

// Foreign is a cluster that is not the lab's: the current context of the kubeconfig, with Istio and the plane installed.
type Foreign struct {
	// Image is for the pods. It needs sh, curl, awk and GNU's coreutils.
	Image string
	// SSH is the command, with its options, by which to reach a VM.
	SSH string

	// app is the application's file on this machine.
	app string
}

// Attach returns a foreign cluster. Close leaves it as it is.
func Attach(ctx context.Context, foreign Foreign) (*Cluster, error) {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("cannot read the kubeconfig; set KUBECONFIG: %w", err)
	}
	config.QPS = -1
	if foreign.app, err = programs.Build(ctx, "lab/cmd/app", false); err != nil {
		return nil, err
	}
	api, err := cluster.NewClient(config)
	if err != nil {
		return nil, err
	}
	group, err := process.NewGroup(ctx)
	if err != nil {
		return nil, err
	}
	c := &Cluster{Cluster: &cluster.Cluster{Group: group, Client: api, Config: config}, foreign: &foreign, stop: func() {}}
	if err := c.linkTools(ctx); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (f *Foreign) shell(ctx context.Context, tools, script string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "bash", "-ec", script)
	cmd.Env, cmd.WaitDelay = append(os.Environ(), "PATH="+tools+":"+os.Getenv("PATH")), process.Patience/60
	return cmd
}

// BorrowMesh puts an empty namespace that has injection under STRICT mutual TLS, and empties it again when the test ends.
// It also returns the namespace's injection label.
func (c *Cluster) BorrowMesh(t lab.T, namespace string) (*Mesh, string) {
	t.Helper()
	m := &Mesh{Cluster: c, Namespace: namespace, t: t}
	labels := m.Run(fmt.Sprintf(`kubectl get namespace %q --output 'jsonpath=istio-injection={.metadata.labels.istio-injection} istio.io/rev={.metadata.labels.istio\.io/rev}'`, namespace))
	injection := ""
	for label := range strings.FieldsSeq(labels) {
		if injection == "" && !strings.HasSuffix(label, "=") {
			injection = label
		}
	}
	if injection == "" {
		t.Fatalf("namespace %s has no injection; label it with istio-injection=enabled or istio.io/rev", namespace)
	}
	if held := m.Run(fmt.Sprintf(`kubectl get --output name --namespace %[1]s %[2]s
		kubectl get --output name --namespace %[1]s --ignore-not-found %[3]s`, namespace, madeKinds, madeAccounts)); held != "" {
		t.Fatalf("namespace %s is not empty, and the suite would delete all of this; choose another:\n%s", namespace, held)
	}
	m.atEnd(namespace, fmt.Sprintf(`kubectl delete --namespace %[1]s --all %[2]s
		kubectl delete --namespace %[1]s --ignore-not-found %[3]s`, namespace, madeKinds, madeAccounts))
	m.Apply(strict)
	return m, injection
}

// copyApp gives a pod the application, for which its container waits.
func (m *Mesh) copyApp(pod string) {
	m.t.Helper()
	m.Await(fmt.Sprintf(`kubectl exec --stdin --namespace %s %s --container app -- sh -ec '%s' <%q`, m.Namespace, pod, receiveApp, m.foreign.app))
}

// receiveApp stores standard input as the application.
const receiveApp = "mkdir -p " + foreignPrograms + "; cd " + foreignPrograms + "; cat >draft; chmod 755 . draft; mv draft app"

// BorrowHost starts the application on a VM that has no agent. When the test ends it takes the agent and the application off again.
func (m *Mesh) BorrowHost(name, destination string) *Workload {
	m.t.Helper()
	// The remote shell gets one quoted word, which runs a command as root.
	ssh := func(command string) string {
		return fmt.Sprintf(`%s %q '$([ "$(id -u)" = 0 ] || echo sudo -n) sh -ec '\''%s'\'`, m.foreign.SSH, destination, command)
	}
	w := &Workload{Name: name, mesh: m, onHost: func(ctx context.Context, script string) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, process.Patience)
		defer cancel()
		cmd := m.Shell(ctx, ssh(`sh -ec "$(cat)" 2>&1`))
		cmd.Stdin = strings.NewReader(script)
		return outputOn(destination, script, cmd)
	}}
	// Run would look for ls in foreignPrograms, which until now any account could have made.
	found, err := w.onHost(m.t.Context(), "ls -d /usr/bin/onboarding-agent /var/lib/onboarding-agent "+foreignPrograms+" 2>/dev/null || true")
	m.Check(err)
	if found != "" {
		m.t.Fatalf("%s has %s already, which the suite would remove; choose a VM that is not in the mesh", destination, strings.Join(strings.Fields(found), " and "))
	}
	m.t.Cleanup(func() {
		if m.t.Failed() {
			journal, _ := w.onHost(context.Background(), "onboarding-agent status || true; journalctl --no-pager -n 60 -u 'onboarding-*'")
			m.t.Logf("--- %s\n%s", destination, journal)
		}
		if _, err := w.onHost(context.Background(), `systemctl stop `+foreignUnit+` || true; rm -rf `+foreignPrograms+`
			command -v onboarding-agent || exit 0
			onboarding-agent leave || left=$?
			if dpkg --status onboarding-agent >/dev/null 2>&1; then dpkg --purge onboarding-agent; else rpm --erase onboarding-agent; fi
			rm -rf /var/lib/onboarding-agent; exit ${left:-0}`); err != nil {
			m.t.Errorf("cannot clean up: %v", err)
		}
	})
	// mkdir fails if another account has made the directory meanwhile.
	m.Run(ssh("mkdir "+foreignPrograms+"; "+receiveApp) + fmt.Sprintf(" <%q", m.foreign.app))
	w.Run(fmt.Sprintf(`systemd-run --quiet --collect --unit %s --uid nobody --setenv PATH="$PATH" sh -c %q`, foreignUnit, application(name)))
	return w
}
