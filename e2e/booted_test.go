package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/booted"
	"mesh.internal/onboarding/lab/cloudmock"
	"mesh.internal/onboarding/lab/programs"
)

// share returns the directory that booted hosts see: the agent's packages at
// two versions in old/ and new/, the sidecar's package, the Envoy that it runs and the echo server.
var share = sync.OnceValues(func() (string, error) {
	shared, err := sharedLab()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(shared.Group.Dir, "share")
	for name, version := range map[string]string{"old": "v1.0.0-rc1", "new": "v1.0.0"} {
		if err := buildPackages(shared.AgentCommand, version, filepath.Join(dir, name)); err != nil {
			return "", err
		}
	}
	envoy, err := programs.Find(context.Background(), "envoy")
	if err != nil {
		return "", err
	}
	_, envoyErr := programs.Output(exec.Command("cp", envoy, filepath.Join(dir, "envoy")))
	_, echoErr := programs.Output(exec.Command("cp", shared.Echo, filepath.Join(dir, "echo")))
	_, sidecarErr := programs.Output(exec.Command("install", "-m", "0644", shared.Sidecar, filepath.Join(dir, "istio-sidecar.deb")))
	return dir, errors.Join(envoyErr, echoErr, sidecarErr)
})

func buildPackages(agent, version, dir string) error {
	nfpm, nfpmErr := programs.Find(context.Background(), "nfpm")
	if err := errors.Join(nfpmErr, os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	cmd := exec.Command("../packaging/package.sh", agent, runtime.GOARCH, version, dir)
	cmd.Env = append(os.Environ(), "NFPM="+nfpm, "SOURCE_DATE_EPOCH=1700000000")
	_, err := programs.Output(cmd)
	return err
}

// bootedMesh is a mesh with the groups "server" and "client", whose plane
// booted hosts can reach. The plane serves the old packages.
type bootedMesh struct {
	*lab.Mesh
	t       *testing.T
	network *booted.Network
	plane   *lab.Plane
	clouds  *cloudmock.Clouds
	share   string
}

func newBootedMesh(t *testing.T) *bootedMesh {
	t.Helper()
	programs.NeedRoot(t, "boot hosts")
	return bootedMeshOf(t, newMesh(t))
}

func bootedMeshOf(t *testing.T, m *lab.Mesh) *bootedMesh {
	t.Helper()
	b := &bootedMesh{Mesh: m, t: t, clouds: cloudmock.ForTest(t)}
	var err error
	b.share, err = share()
	programs.Check(t, err)
	b.network, err = booted.NewNetwork(t.Context())
	programs.Check(t, err)
	t.Cleanup(func() {
		if err := b.network.Close(); err != nil {
			t.Error(err)
		}
	})
	b.AddGroup("server", lab.Proxyless, b.EchoProbe())
	b.AddGroup("client", lab.Proxyless)
	b.plane = b.StartPlane(lab.PlaneOptions{Listener: b.listen(), Flags: []string{
		"--package-dir", filepath.Join(b.share, "old"), "--identity-config", b.clouds.ConfigFile(),
	}})
	return b
}

func (b *bootedMesh) listen() net.Listener {
	b.t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(b.network.Gateway.String(), "0"))
	b.Check(err)
	return listener
}

// serve returns the URL at which booted hosts reach a handler.
func (b *bootedMesh) serve(handler http.Handler) string {
	b.t.Helper()
	listener, server := b.listen(), &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	b.t.Cleanup(func() { server.Close() })
	return "http://" + listener.Addr().String()
}

// launchEC2 returns an instance that group "server" admits, and the agent's "host" setting for it.
func (b *bootedMesh) launchEC2() (*cloudmock.Instance, string) {
	b.t.Helper()
	b.Apply(fmt.Sprintf(`
apiVersion: authorization.onboarding.tetrate.io/v1alpha1
kind: OnboardingPolicy
metadata: {name: ec2}
spec: {allow: [{workloads: [{aws: {accounts: [%q], ec2: {}}}], onboardTo: [{workloadGroupSelector: {}}]}]}`, cloudmock.Account))
	instance := b.clouds.Launch(cloudmock.VM{Provider: cloudmock.AWS, Role: "ledger", PrivateIP: b.network.NextAddress().String()})
	return instance, fmt.Sprintf("{aws: {ec2: {}, endpoint: %q}}", b.serve(instance))
}

// pastedLine returns the line that `token create` shows for group "server".
func (b *bootedMesh) pastedLine() string { return b.pastedLineFor("server") }

func (b *bootedMesh) pastedLineFor(group string) string {
	b.t.Helper()
	cmd := exec.CommandContext(b.t.Context(), b.PlaneCommand, "token", "create", b.Namespace+"/"+group,
		"--kubeconfig", b.Kubeconfig, "--plane-namespace", b.plane.Namespace)
	var shown strings.Builder
	cmd.Stderr = &shown
	b.Check(cmd.Run())
	for line := range strings.Lines(shown.String()) {
		if strings.Contains(line, "curl ") {
			if len(line) >= 300 {
				b.t.Errorf("the line to paste has %d characters", len(line))
			}
			return strings.TrimSpace(line)
		}
	}
	b.t.Fatalf("token create showed no line to paste:\n%s", &shown)
	return ""
}

// dial starts a client of group "server" on this machine, and waits until it reaches exactly these hosts over mutual TLS.
func (b *bootedMesh) dial(hosts ...*bootedHost) *lab.Client {
	b.t.Helper()
	client := b.plane.Join("client").Dial("server")
	b.awaitServers(client, hosts...)
	return client
}

func (b *bootedMesh) awaitServers(client *lab.Client, hosts ...*bootedHost) {
	b.t.Helper()
	var named []*lab.Host
	for _, host := range hosts {
		named = append(named, &lab.Host{Name: host.Name})
	}
	if call := client.AwaitServers(named...); call.ServerID != b.Identity("server") || call.ClientID != b.Identity("client") {
		b.t.Errorf("the call was not over mutual TLS between the groups: %+v", call)
	}
}

// noCloud is the agent's "host" setting for a host that joins by token.
const noCloud = "{none: {}}"

type bootedHost struct {
	*booted.Host
	mesh *bootedMesh
}

// boot starts a host that has the agent's config, but no package yet.
// It has an empty file in place of each that is named.
func (b *bootedMesh) boot(name, hostSetting, userData string, emptied ...string) *bootedHost {
	b.t.Helper()
	files := map[string]string{
		"etc/onboarding-agent/agent.config.yaml": "apiVersion: config.agent.onboarding.tetrate.io/v1alpha1\nkind: AgentConfiguration\n" +
			"host: " + hostSetting + "\nsidecar: {applicationGroup: nogroup}\n",
	}
	for _, path := range emptied {
		files[path] = ""
	}
	return b.bootAs(booted.Spec{Name: name, UserData: userData, Share: b.share, Files: files})
}

func (b *bootedMesh) bootAs(spec booted.Spec) *bootedHost {
	b.t.Helper()
	host, err := b.network.Boot(b.t.Context(), spec)
	b.Check(err)
	b.t.Cleanup(func() {
		if b.t.Failed() {
			journal, _ := host.Run(context.Background(), "journalctl --no-pager -o short-precise -n 120 -u 'onboarding-*' -u echo -u 'cloud-*'")
			b.t.Logf("the journal of %s:\n%s", spec.Name, journal)
		}
	})
	started := &bootedHost{Host: host, mesh: b}
	if b.StandIn != 0 {
		started.run(fmt.Sprintf("systemd-run --unit stand-in --socket-property ListenStream=%d sleep infinity", b.StandIn))
	}
	return started
}

func (h *bootedHost) try(script string) (string, error) { return h.Run(h.mesh.t.Context(), script) }

func (h *bootedHost) run(script string) string {
	h.mesh.t.Helper()
	out, err := h.try(script)
	h.mesh.Check(err)
	return out
}

// expect runs a script that must succeed and print exactly want.
func (h *bootedHost) expect(script, want string) {
	h.mesh.t.Helper()
	if got := h.run(script); got != want {
		h.mesh.t.Errorf("on %s, `%s` printed %q, want %q", h.Name, script, got, want)
	}
}

// refuses runs a script that must fail and print want, and returns what it printed.
func (h *bootedHost) refuses(script, want string) string {
	h.mesh.t.Helper()
	out, err := h.try(script)
	if err == nil || !strings.Contains(out, want) {
		h.mesh.t.Errorf("on %s, `%.200s` gave %v and %q; want a failure with %q", h.Name, script, err, out, want)
	}
	return out
}

// await repeats a script until it succeeds.
func (h *bootedHost) await(script string) {
	h.mesh.t.Helper()
	h.mesh.Eventually(script, func() error {
		_, err := h.try(script)
		return err
	})
}

func (h *bootedHost) write(path, content string) {
	h.mesh.t.Helper()
	h.run(fmt.Sprintf("cat >%s <<'END-OF-FILE'\n%s\nEND-OF-FILE", path, content))
}

// writeApplication gives the host an unprivileged echo.service.
func (h *bootedHost) writeApplication() {
	h.mesh.t.Helper()
	h.write("/etc/systemd/system/echo.service", fmt.Sprintf(`[Service]
User=nobody
Environment=GRPC_XDS_BOOTSTRAP=/var/lib/onboarding-agent/app/grpc-bootstrap.json
ExecStart=/mnt/echo serve --name %s --listen %s:%d --control %[2]s:%[4]d
[Install]
WantedBy=multi-user.target`, h.Name, h.Address, h.mesh.AppPort, h.mesh.ControlPort))
}

// startApplication starts echo.service in the documented way, and waits until
// the host serves. The unit has no Restart=, so it must not start too early.
func (h *bootedHost) startApplication() {
	h.mesh.t.Helper()
	h.writeApplication()
	h.run("systemctl enable echo onboarding-app@echo; systemctl start echo; onboarding-agent wait --timeout 3m")
}

func (h *bootedHost) status() lab.Status {
	h.mesh.t.Helper()
	var status lab.Status
	h.mesh.Check(json.Unmarshal([]byte(h.run("onboarding-agent status --json 2>/dev/null || true")), &status))
	return status
}

func (h *bootedHost) mainPID(unit string) string {
	h.mesh.t.Helper()
	return h.run("systemctl show --value -p MainPID " + unit)
}

// awaitNewAgent waits until an agent other than the one with oldPID is linked and serving.
func (h *bootedHost) awaitNewAgent(oldPID string) {
	h.mesh.t.Helper()
	h.await(`systemctl is-active onboarding-agent; pid=$(systemctl show --value -p MainPID onboarding-agent); [ $pid != 0 ]; [ $pid != ` + oldPID + ` ]
		onboarding-agent status --json | grep -q '"connected": *true'`)
	h.run("onboarding-agent wait --timeout 3m")
}

// expectStopped checks that neither unit runs and that no sidecar is left.
func (h *bootedHost) expectStopped() {
	h.mesh.t.Helper()
	h.expect("systemctl is-active onboarding-agent onboarding-sidecar || true; pgrep -l pilot-agent || true; pgrep -l onboarding || true", "inactive\ninactive")
}
