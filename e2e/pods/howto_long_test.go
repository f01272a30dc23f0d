//go:build long

package pods

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/debian"
	"mesh.internal/onboarding/lab/podcluster"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/lab/sidecardeb"
)

// howTo follows a page of docs/how-to in a namespace of its own, which stands in for the page's "shop".
type howTo struct {
	*podcluster.Mesh
	t      *testing.T
	dir    string
	blocks []string
	used   []bool
}

// newHowTo installs the plane. The test fails if it leaves out a block of the page.
func newHowTo(t *testing.T, page string) *howTo {
	text, err := os.ReadFile("../../docs/how-to/" + page + ".md")
	programs.Check(t, err)
	h := &howTo{Mesh: sharedCluster(t).NewMesh(t, page), t: t, dir: t.TempDir()}
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		h.blocks, h.used = append(h.blocks, strings.ReplaceAll(match[1], "shop", page)), append(h.used, false)
	}
	t.Cleanup(func() {
		if i := slices.Index(h.used, false); i >= 0 && !t.Failed() {
			t.Errorf("the test did not run this block:\n%s", h.blocks[i])
		}
	})
	h.InstallPlane(h.Current)
	return h
}

// block returns the first block that has some text.
func (h *howTo) block(text string) string {
	h.t.Helper()
	i := slices.IndexFunc(h.blocks, func(block string) bool { return strings.Contains(block, text) })
	if i < 0 {
		h.t.Fatalf("the page has no block with %q", text)
	}
	h.used[i] = true
	return h.blocks[i]
}

// script has some commands run on the operator's workstation.
func (h *howTo) script(commands string) string {
	return fmt.Sprintf("PATH=%q:$PATH; cd %q; exec 2>&1\n%s", filepath.Dir(h.Current.Command), h.dir, commands)
}

func (h *howTo) run(commands string) string {
	h.t.Helper()
	return h.Run(h.script(commands))
}

// nameOf returns what the plane calls a host.
func (h *howTo) nameOf(vm *podcluster.Workload) string {
	h.t.Helper()
	return h.run(fmt.Sprintf("onboarding-plane hosts -n %s -o name | grep -e -token-%s-", h.Namespace, vm.Name))
}

func (h *howTo) joinLedger(name string) *podcluster.Workload {
	h.t.Helper()
	vm := h.BootHost(name, "")
	vm.Run(h.JoinLine(h.Current, "ledger"))
	return vm
}

func (h *howTo) ledger() string { return h.Address("ledger", podcluster.HTTPPort) }

func (h *howTo) expectClean(load podcluster.Load) {
	h.t.Helper()
	load.AwaitCalls(100)
	tally := load.Tally()
	h.Check(tally.Clean())
	h.t.Logf("none of %d calls failed: %v", tally.Calls, tally.ByServer)
}

// servers returns, in order, those that answer a load's next calls.
func servers(load podcluster.Load) (names []string) {
	before := load.Tally()
	load.AwaitCalls(100)
	for name, calls := range load.Tally().ByServer {
		if calls > before.ByServer[name] {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (h *howTo) awaitServers(load podcluster.Load, want ...string) {
	h.t.Helper()
	h.Eventually(fmt.Sprint("calls to reach exactly ", want), func() error {
		if got := servers(load); !slices.Equal(got, want) {
			return fmt.Errorf("they reach %v", got)
		}
		return nil
	})
}

func TestLongHowToPatchNight(t *testing.T) {
	h := newHowTo(t, "patch-night")
	h.AddPod("web", "")
	h.AddGroup("ledger", "")
	h.Apply(networking("VirtualService", "hosts: [ledger], http: [{retries: {attempts: 0}, route: [{destination: {host: ledger, port: {number: 8080}}}]}]"))
	a, b := h.joinLedger("a"), h.joinLedger("b")
	pod := h.Pod("web")
	for _, vm := range []*podcluster.Workload{a, b} {
		vm.Run("systemctl add-wants multi-user.target app")
		pod.AwaitCall(h.ledger(), vm.Name)
	}
	load := pod.StartLoad(h.ledger())

	// The page's patch_host hands each host to this test, which reboots it.
	loop := h.Shell(t.Context(), h.script(`patch_host() { echo "$1" >patching; while [ -e patching ]; do sleep 0.2; done; }`+"\n"+h.block("patch_host")))
	var shown strings.Builder
	loop.Stdout = &shown
	h.Check(loop.Start())
	for _, turn := range []struct{ patched, other *podcluster.Workload }{{a, b}, {b, a}} {
		h.Await(h.script("grep -e -token-" + turn.patched.Name + "- patching"))
		if got := servers(load); !slices.Equal(got, []string{turn.other.Name}) {
			t.Errorf("while %s is cordoned, calls reach %v", turn.patched.Name, got)
		}
		turn.patched.Reboot()
		h.run("rm patching")
	}
	if err := loop.Wait(); err != nil {
		t.Fatalf("the loop ended with %v:\n%s", err, &shown)
	}
	h.awaitServers(load, "a", "b")

	t.Log("the hooks on the host")
	a.Run(h.block("agent cordon"))
	a.Reboot()
	a.Await("onboarding-agent wait --for sidecar --timeout 1m")
	if got := servers(load); !slices.Equal(got, []string{"b"}) {
		t.Errorf("after the reboot of the cordoned host a, calls reach %v", got)
	}
	a.Run(h.block("agent uncordon"))
	h.awaitServers(load, "a", "b")

	t.Log("a patch that fails stops the loop")
	out, err := programs.Output(h.Shell(t.Context(), h.script("set +e; patch_host() { false; }\n"+h.block("patch_host"))))
	if got := servers(load); err == nil || !slices.Equal(got, []string{"b"}) {
		t.Errorf("the loop gave %v, and calls reach %v:\n%s", err, got, out)
	}
	h.expectClean(load)
}

func TestLongHowToCompromisedHost(t *testing.T) {
	h := newHowTo(t, "compromised-host")
	h.AddPod("web", "")
	h.AddGroup("ledger", "")
	line := h.PastedLine(h.run("onboarding-plane token create --uses 3 " + h.Namespace + "/ledger"))
	bad, good := h.BootHost("bad", ""), h.BootHost("good", "")
	bad.Run(line)
	good.Run(line)
	// This pod has the group's identity, and no action on hosts takes its certificate away.
	h.AddPod("ledger", "")
	h.run("kubectl label --overwrite pod ledger app=none -n " + h.Namespace)
	pod, oldIdentity, web := h.Pod("web"), h.Pod("ledger"), h.Address("web", podcluster.HTTPPort)
	pod.AwaitCall(h.ledger(), "bad")

	shown := h.run("host=" + h.nameOf(bad) + "\n" + h.block(" evict "))
	h.run("grep " + bad.Address + " evidence.txt")
	h.awaitServers(pod.StartLoad(h.ledger()), "good")
	oldIdentity.AwaitCall(web, "web")

	token := regexp.MustCompile(`join token (\S+)`).FindStringSubmatch(shown)
	if token == nil {
		t.Fatalf("evict did not warn of the token:\n%s", shown)
	}
	h.run("token=" + token[1] + "\n" + h.block("token revoke"))
	h.run("onboarding-plane token list | grep Revoked")

	h.run(h.block("create serviceaccount"))
	h.Await(h.script(`[ "$(` + strings.TrimSpace(h.block("get workloadentries")) + `)" = ledger-2 ]`))
	t.Cleanup(func() {
		_, err := programs.Output(h.Shell(context.Background(), "kubectl delete --ignore-not-found authorizationpolicy -n istio-system deny-"+h.Namespace+"-ledger"))
		programs.Check(t, err)
	})
	h.run(h.block("DENY"))
	oldIdentity.Await("curl --silent " + web + " | grep 'RBAC: access denied'")
	if call := good.AwaitCall(web, "web"); call.ClientID != h.Identity("ledger-2") {
		t.Errorf("the healthy host calls as %s", call.ClientID)
	}
	if call := pod.AwaitCall(h.ledger(), "good"); call.ServerID != h.Identity("ledger-2") {
		t.Errorf("the healthy host serves as %s", call.ServerID)
	}
}

func TestLongHowToVMsToPods(t *testing.T) {
	h := newHowTo(t, "vms-to-pods")
	h.AddPod("web", "")
	h.AddGroup("ledger", "")
	// The page starts from a Service with one port.
	h.run(`kubectl patch service ledger --type merge --patch '{"spec": {"ports": [{"name": "http", "port": 8080}]}}' -n ` + h.Namespace)
	vm, pod := h.joinLedger("vm"), h.Pod("web")
	pod.AwaitCall(h.ledger(), "vm")
	load := pod.StartLoad(h.ledger())
	awaitEnvoy := func(page, text string) {
		t.Helper()
		pod.Await(fmt.Sprintf("curl --silent localhost:15000/%s | grep --count '%s'", page, text))
	}

	h.run(h.block("kind: DestinationRule"))
	awaitEnvoy("clusters", "|vm|ledger.*"+vm.Address)
	h.run(h.block("kind: VirtualService"))
	awaitEnvoy("config_dump?resource=dynamic_route_configs", "|vm|ledger")
	h.run(strings.Replace(h.block("kind: Deployment"), "ledger:1.0", "lab/app:1, command: [app, serve, --name, pod, --http, ':8080']", 1))
	awaitEnvoy("clusters", "|pod|ledger.*health_flags::healthy")
	if got := servers(load); load.Tally().ByServer["pod"] > 0 {
		t.Errorf("before the shift, calls reach %v", got)
	}
	for _, step := range []struct {
		percent int
		servers []string
	}{{10, []string{"pod", "vm"}}, {0, []string{"vm"}}, {100, []string{"pod"}}} {
		h.run(fmt.Sprintf("percent=%d\n%s", step.percent, h.block("percent")))
		h.awaitServers(load, step.servers...)
	}
	vm.Run("sudo onboarding-agent leave")
	h.run(h.block("delete workloadgroup"))
	h.expectClean(load)
	if call := pod.AwaitCall(h.ledger(), "pod"); call.ServerID != h.Identity("ledger") {
		t.Errorf("the pod serves as %s", call.ServerID)
	}
}

func TestLongHowToAirGap(t *testing.T) {
	programs.Need(t, "skopeo")
	h := newHowTo(t, "air-gap")
	h.AddPod("web", "")
	h.AddGroup("ledger", "")
	// The lab's registry stands in for Docker Hub too.
	adapted := strings.NewReplacer("docker.io/istio", podcluster.Registry+"/istio", `"onboarding-plane-$version.tgz"`, h.Current.Chart)
	run := func(text string) string {
		t.Helper()
		return h.run(fmt.Sprintf("istio=%s; export REGISTRY_AUTH_FILE=$PWD/auth.json\n%s", cluster.IstioVersion, adapted.Replace(h.block(text))))
	}
	awaitNewPlane := func() {
		t.Helper()
		h.Await(`[ "$(kubectl get pods -o name -n ` + podcluster.PlaneNamespace + ` | wc -l)" = 2 ]`)
	}
	pod := h.Pod("web")

	run("docker://docker.io")
	if shown := run("sidecarImage.mirrors"); !strings.Contains(shown, "/mirror/proxyv2") {
		t.Errorf("check does not name the mirror:\n%s", shown)
	}
	awaitNewPlane()
	pod.AwaitCall(h.ledger(), h.joinLedger("mirrored").Name)

	contents, err := sidecardeb.Standard(t.Context(), cluster.IstioVersion)
	h.Check(err)
	deb, err := sidecardeb.Build(t.Context(), contents)
	h.Check(err)
	// The lab has no provisioner.
	h.Apply(fmt.Sprintf(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: sidecars}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadOnlyMany], hostPath: {path: %q}}`, h.Volume(deb)))
	h.Check(h.Cluster.Apply(t.Context(), podcluster.PlaneNamespace,
		"{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: sidecars}, spec: {accessModes: [ReadOnlyMany], resources: {requests: {storage: 1Gi}}}}"))
	run("sidecarVolume")
	awaitNewPlane()
	if shown := h.run("onboarding-plane check"); strings.Contains(shown, "proxyv2") {
		t.Errorf("the plane still takes sidecars from an image:\n%s", shown)
	}
	pod.AwaitCall(h.ledger(), h.joinLedger("packaged").Name)
}

func TestLongHowToDatabase(t *testing.T) {
	// The packages are only downloaded here, since a host has no route to Debian's servers.
	root, err := debian.Root{Purpose: "PostgreSQL's packages", Packages: "apt", Customise: `mkdir -p "$1/postgres/partial"
		APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get install --yes --download-only -o Dir::Cache::Archives="$1/postgres" postgresql`}.Build(t.Context())
	programs.Check(t, err)
	h := newHowTo(t, "database")
	debs := h.Share(filepath.Join(root, "postgres"))
	h.run(h.block("kind: WorkloadGroup"))
	h.AddGroup("ledger", "")
	client := h.joinLedger("client")
	client.Run(fmt.Sprintf(`for name in libpq5 libreadline8 postgresql-client-15; do dpkg-deb --extract %s/${name}_*.deb /opt; done`, debs))
	query := "export PGPASSWORD=secret PGCONNECT_TIMEOUT=10\n" + h.block("psql ")

	var hosts []*podcluster.Workload
	for _, name := range []string{"first", "second"} {
		vm := h.BootIdleHost(name, "")
		vm.Run(fmt.Sprintf(`DEBIAN_FRONTEND=noninteractive dpkg --force-unsafe-io --skip-same-version --refuse-downgrade --install %s/*.deb
			pg_conftool set cluster_name %s-server; systemctl restart postgresql`, debs, name))
		vm.Await(`cd /; sudo -u postgres psql -c "create user ledger password 'secret'" -c 'create database ledger'`)
		vm.Run(h.block("pg_hba.conf"))
		vm.Run(h.JoinLine(h.Current, "pg"))
		hosts = append(hosts, vm)
	}
	const tools = "export PATH=/opt/usr/lib/postgresql/15/bin:$PATH LD_LIBRARY_PATH=$(echo /opt/lib/*-gnu):$(echo /opt/usr/lib/*-gnu)\n"
	for _, primary := range hosts {
		h.run("primary=" + h.nameOf(primary) + "\n" + h.block("role=primary"))
		client.Await(tools + "for _ in 1 2 3 4 5 6 7 8; do (" + query + ") | grep " + primary.Name + "-server; done")
	}

	t.Log("the policy turns another service account away")
	if out, err := hosts[0].Try(query); err == nil || !strings.Contains(out+err.Error(), "closed the connection") {
		t.Errorf("a client that runs as pg got %v: %s", err, out)
	}
}
