//go:build long

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	core "k8s.io/api/core/v1"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/netns"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/lab/qemu"
	"mesh.internal/onboarding/lab/report"
	"mesh.internal/onboarding/lab/sidecardeb"
)

// The HTTP application listens on guestPort, on a guest and on its peer. On a guest it also has a port that is not captured.
const guestPort, uncapturedPort = 8080, 9090

// curl takes a URL.
const curl = "curl -fsS --max-time 15"

// guest is a virtual machine for group "guest", at a site under STRICT mutual TLS that has a host of group "peer".
// Both capture their traffic. Its methods end the test when they fail.
type guest struct {
	*qemu.Guest
	site  *site
	t     *testing.T
	plane *lab.Plane
	peer  *machine
	began time.Time
	// packages is the plane's --package-dir.
	packages string
}

// bootGuest returns a guest whose user data is trying to install the agent. The plane refuses it until join.
// The tests that use it do not run in parallel, since each keeps a core busy.
func bootGuest(t *testing.T, spec qemu.Spec) *guest {
	t.Helper()
	programs.NeedRoot(t, "boot a virtual machine")
	programs.Need(t, "qemu-system-x86_64")
	shared, err := sharedLab()
	programs.Check(t, err)
	s := newSite(t, shared.NewMesh(t))
	g := &guest{site: s, t: t, peer: s.addMachine(), began: time.Now()}
	g.setMutualTLS("STRICT")
	g.addGroup("guest", "")
	g.addGroup("peer", "")

	// The whole sidecar, so that Envoy runs from where the agent has put it.
	contents, err := sidecardeb.Standard(t.Context(), cluster.IstioVersion)
	s.Check(err)
	sidecar, err := sidecardeb.Build(t.Context(), contents)
	s.Check(err)
	g.packages = t.TempDir()
	s.Check(buildPackages(s.AgentCommand, "v1.0.0", g.packages))
	g.plane = s.StartPlane(lab.PlaneOptions{
		Listener: listenIn(s.router, "10.64.0.1:15443"), SidecarDir: filepath.Dir(sidecar), Flags: []string{"--package-dir", g.packages},
	})
	g.plane.Balancer.Refuse()

	spec.UserData = g.plane.Run("cloud-init", s.Namespace+"/guest", "--token", "--ttl", "2h")
	g.Guest, err = qemu.Boot(t.Context(), s.Processes, s.router, spec)
	programs.Check(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
			defer cancel()
			journal, _ := g.Run(ctx, "journalctl --no-pager -n 120 -u 'onboarding-*' -u 'cloud-*'; onboarding-agent status")
			t.Logf("the journal of %s:\n%s", g.Name, journal)
		}
	})
	g.step("it has booted")
	g.expect("stat -f -c %T /sys/fs/cgroup", "cgroup2fs")
	g.run("mkdir -p /etc/onboarding-agent")
	g.write("/etc/onboarding-agent/agent.config.yaml", "{apiVersion: config.agent.onboarding.tetrate.io/v1alpha1, kind: AgentConfiguration, host: "+noCloud+"}")
	s.Check(g.Copy(t.Context(), s.App, "/usr/local/bin/app"))
	g.write("/etc/systemd/system/app.service", fmt.Sprintf(
		"[Service]\nUser=nobody\nExecStart=/usr/local/bin/app serve --name %s --http :%d,:%d\n[Install]\nWantedBy=multi-user.target",
		g.Name, guestPort, uncapturedPort))
	g.run("systemctl enable --now app; sync /etc/systemd/system/multi-user.target.wants")
	return g
}

func (g *guest) setMutualTLS(mode string) {
	g.t.Helper()
	g.site.Apply(`{apiVersion: security.istio.io/v1, kind: PeerAuthentication, metadata: {name: default}, spec: {mtls: {mode: ` + mode + `}}}`)
}

// addGroup creates or updates a transparent group with one HTTP port and some annotations, and its Service.
func (g *guest) addGroup(name, annotations string) {
	g.t.Helper()
	g.site.Apply(fmt.Sprintf(`
{apiVersion: v1, kind: ServiceAccount, metadata: {name: %[1]s}}
---
apiVersion: networking.istio.io/v1
kind: WorkloadGroup
metadata: {name: %[1]s}
spec:
  metadata: {labels: {app: %[1]s}, annotations: {sidecar.istio.io/interceptionMode: REDIRECT, %[4]s}}
  template: {serviceAccount: %[1]s, ports: {http: %[2]d}}
---
{apiVersion: v1, kind: Service, metadata: {name: %[1]s}, spec: {selector: {app: %[1]s}, ports: [{name: http, port: %[2]d}]}}
---
%[3]s`, name, guestPort, lab.NoRetries(name), annotations))
}

// join lets the user data reach the plane, starts the peer, and waits until both serve.
func (g *guest) join() {
	g.t.Helper()
	g.plane.Balancer.Restore()
	_, err := g.site.Processes.Start(g.t.Context(), process.Spec{
		Name: "peer-app", Command: append(g.peer.Enter(), g.site.App, "serve", "--name", "peer", "--http", fmt.Sprint(":", guestPort)),
	})
	g.site.Check(err)
	peer := g.peer.start(lab.HostOptions{Name: "peer", Token: g.plane.Token("peer")})
	g.await("systemctl is-active onboarding-agent")
	g.step("the user data has installed the agent")
	g.awaitServing()
	peer.AwaitServing()
	g.expect("dpkg-query -W -f '${Status}' onboarding-agent; echo; cat /var/lib/cloud/instance/datasource | cut -d : -f 1", "install ok installed\nDataSourceNoCloud")
	g.step("it serves")
}

func (g *guest) awaitServing() {
	g.t.Helper()
	g.await("onboarding-agent wait --timeout 5m")
}

// step logs what has happened or comes next, and when.
func (g *guest) step(text string) {
	g.t.Helper()
	g.t.Logf("%s: %s", time.Since(g.began).Round(time.Second), text)
}

func (g *guest) run(script string) string {
	g.t.Helper()
	out, err := g.Run(g.t.Context(), script)
	g.site.Check(err)
	return out
}

// expect runs a script that must succeed and print exactly want.
func (g *guest) expect(script, want string) {
	g.t.Helper()
	if got := g.run(script); got != want {
		g.t.Errorf("`%s` printed %q, want %q", script, got, want)
	}
}

// eventually waits until check returns nil. what completes "waiting for".
func (g *guest) eventually(what string, check func() error) {
	g.t.Helper()
	if err := g.Await(g.t.Context(), func(context.Context) error { return check() }); err != nil {
		g.t.Fatalf("waiting for %s: %v", what, err)
	}
}

// await repeats a script until it succeeds.
func (g *guest) await(script string) {
	g.t.Helper()
	g.eventually("a command to succeed", func() error {
		_, err := g.Run(g.t.Context(), script)
		return err
	})
}

// write syncs its own file and no other, so that a power cut still shows what the product has not synced.
func (g *guest) write(path, content string) {
	g.t.Helper()
	g.run(fmt.Sprintf("cat >%s <<'END-OF-FILE'\n%s\nEND-OF-FILE\nsync %[1]s", path, content))
}

func (g *guest) status() lab.Status {
	g.t.Helper()
	var status lab.Status
	g.site.Check(json.Unmarshal([]byte(g.run("onboarding-agent status --json 2>/dev/null || true")), &status))
	return status
}

// clusterIP is the address of a group's Service.
func (g *guest) clusterIP(group string) string {
	g.t.Helper()
	var service core.Service
	g.site.Check(g.site.Get(group, &service))
	return service.Spec.ClusterIP
}

// inbound has the peer call the guest's Service. A call fails unless it was over mutual TLS between the two groups.
func (g *guest) inbound() lab.Caller {
	address := g.clusterIP("guest")
	return g.site.Calling(func() (report.Call, error) {
		call, err := g.callFrom(g.peer.Namespace, address, guestPort)
		if err == nil {
			err = g.between(call, "peer", "guest")
		}
		return call, err
	})
}

// outsider has the router, which is in no mesh, call a port of the guest.
func (g *guest) outsider(port int) lab.Caller {
	return g.site.Calling(func() (report.Call, error) { return g.callFrom(g.site.router, qemu.Address, port) })
}

// callFrom uses a new connection, since an old one would hide a change of the rules.
func (g *guest) callFrom(from *netns.Namespace, host string, port int) (report.Call, error) {
	client := &http.Client{Timeout: report.CallTimeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return netns.DialFrom(ctx, from.Path(), address)
		},
	}}
	return report.Get(g.t.Context(), client, net.JoinHostPort(host, fmt.Sprint(port)))
}

// outbound has curl on the guest call the peer by its name in the mesh.
func (g *guest) outbound() lab.Caller {
	return g.site.Calling(func() (report.Call, error) { return g.callPeer(curl) })
}

// callPeer runs a command that takes a URL, and fails unless the peer saw the guest's identity.
func (g *guest) callPeer(command string) (call report.Call, err error) {
	out, err := g.Run(g.t.Context(), fmt.Sprintf("%s http://peer.%s.svc:%d%s", command, g.site.Namespace, guestPort, report.CallPath))
	if err == nil {
		err = json.NewDecoder(strings.NewReader(out)).Decode(&call)
	}
	if err == nil {
		err = g.between(call, "guest", "peer")
	}
	return call, err
}

func (g *guest) between(call report.Call, client, server string) error {
	if call.ClientID != g.site.Identity(client) || call.ServerID != g.site.Identity(server) {
		return fmt.Errorf("the call was not over mutual TLS from %s to %s: %+v", client, server, call)
	}
	return nil
}

// awaitCalls waits until each caller has had an answer.
func (g *guest) awaitCalls(callers ...lab.Caller) {
	g.t.Helper()
	for _, caller := range callers {
		g.eventually("a call to succeed", func() error {
			_, err := caller.Call()
			return err
		})
	}
}

// awaitTraffic waits until the guest and its peer call each other through their sidecars.
func (g *guest) awaitTraffic() {
	g.t.Helper()
	g.awaitCalls(g.inbound(), g.outbound())
}

// expectFailure makes one call that must fail. why completes "a call got through although".
func (g *guest) expectFailure(caller lab.Caller, why string) {
	g.t.Helper()
	if call, err := caller.Call(); err == nil {
		g.t.Errorf("a call got through although %s: %+v", why, call)
	}
}

// awaitWarning keeps a caller calling until the status has a warning, since the agent learns of a firewall from what it drops.
func (g *guest) awaitWarning(caller lab.Caller, text string) {
	g.t.Helper()
	g.eventually("a warning with "+text, func() error {
		_, err := caller.Call()
		if status := g.status(); !warns(text)(status) {
			return fmt.Errorf("a call gave %v, and the status is %+v", err, status) //nolint:errorlint // It may be nil.
		}
		return nil
	})
}

// survives runs each script, after which the same sidecar must serve in both directions, under the same rules.
func (g *guest) survives(scripts ...string) {
	g.t.Helper()
	before := g.status().Sidecar.PID
	for _, script := range scripts {
		g.step(script)
		g.run(script)
		g.awaitTraffic()
		g.expectFailure(g.outsider(guestPort), "it was in plaintext, after "+script)
	}
	if status := g.status(); status.Sidecar.PID != before || warns("capture rules")(status) {
		g.t.Errorf("the sidecar was process %d, and after %q the status is %+v", before, scripts, status)
	}
}
