package e2e

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	core "k8s.io/api/core/v1"

	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/programs"
)

// runOn runs one of the agent's commands in the machine's network namespace.
func (m *machine) runOn(host *lab.Host, args ...string) {
	m.site.t.Helper()
	command := slices.Concat(m.Enter(), []string{m.site.AgentCommand, "--state-dir", host.StateDir}, args)
	_, err := programs.Output(exec.CommandContext(m.site.t.Context(), command[0], command[1:]...))
	m.site.Check(err)
}

func TestProtectedPortsNeverFallBackToPlaintext(t *testing.T) {
	const permissive, routed, unused = 9000, 9001, 9002
	s := newSite(t, newMesh(t))
	s.AddGroup("app", lab.Transparent, "template: {ports: {http: 9000}}")
	plane, vm := s.startPlane("10.64.0.1:15443"), s.addMachine()
	s.answer(vm.Namespace, vm.at(s.AppPort), vm.at(permissive), vm.at(routed), vm.at(unused))
	s.answer(s.router, "10.64.0.9:80")
	host := vm.start(lab.HostOptions{Token: plane.Token("app"), Unpacked: true, AgentConfig: `capture: {adminUsers: ["1001"]}`})
	host.AwaitServing()
	expectPorts := func(strict, others route) {
		t.Helper()
		for port, want := range map[int]route{s.AppPort: strict, routed: strict, permissive: others, unused: direct} {
			s.expectRoute(s.router, vm.at(port), want)
		}
		s.expectRoute(vm.Namespace, "10.64.0.9:80", direct)
	}
	reboot := func() {
		vm.Shell("nft flush ruleset")
		vm.runOn(host, "close-ports")
	}

	t.Log("a Service's port is captured, and stays so without the Service")
	s.Apply(`{apiVersion: v1, kind: Service, metadata: {name: extra}, spec: {selector: {app: app}, ports: [{name: http-extra, port: 80, targetPort: 9001}]}}`)
	s.awaitRoute(s.router, vm.at(routed), viaInbound)
	var extra core.Service
	s.Check(s.Get("extra", &extra))
	s.Check(s.Client.Delete(t.Context(), &extra))
	s.Apply(`{apiVersion: security.istio.io/v1, kind: PeerAuthentication, metadata: {name: app},
		spec: {selector: {matchLabels: {app: app}}, mtls: {mode: STRICT}, portLevelMtls: {"9000": {mode: PERMISSIVE}}}}`)
	s.Eventually("the host to store what the mesh demands", func() error {
		boot, err := state.Dir(host.StateDir).Boot()
		if offered := boot.Active.Config.GetCapture().GetRoutedPorts(); slices.Contains(offered, routed) || !slices.Equal(boot.Ports.Closed, []uint16{routed, uint16(s.AppPort)}) {
			return errors.Join(err, fmt.Errorf("the mesh routes to %v, and the host has %+v", offered, boot.Ports))
		}
		return nil
	})

	t.Log("other accounts cannot reach Envoy's admin port, and a second agent does not start")
	for uid, want := range map[int]error{1000: syscall.ECONNREFUSED, 1001: nil} {
		conn, err := vm.Dial(&net.Dialer{}, uid, fmt.Sprint("127.0.0.1:", host.AdminPort))
		if !errors.Is(err, want) {
			t.Errorf("user %d got %v, want %v", uid, err, want)
		} else if err == nil {
			conn.Close()
		}
	}
	second := vm.start(lab.HostOptions{Token: plane.Token("app")})
	if code, err := second.Wait(t.Context()); code != 1 || !strings.Contains(second.Log(), "another agent captures here") {
		t.Errorf("the second agent ended with %d and %v:\n%s", code, err, second.Log())
	}

	t.Log("a stop closes the STRICT ports, and so does a boot")
	s.Check(host.Stop(t.Context()))
	expectPorts(refused, direct)
	if want := fmt.Sprintf("ports=\"[%d %d]\" open=\"run `onboarding-agent leave", routed, s.AppPort); !strings.Contains(host.Log(), want) {
		t.Errorf("the log lacks %s", want)
	}
	reboot()
	expectPorts(refused, direct)

	t.Log("an eviction closes every captured port")
	s.Check(host.Start(t.Context()))
	plane.Run("evict", host.AwaitServing().Host)
	host.Await("to say that its ports are closed", warns("stay closed"))
	expectPorts(refused, refused)
	s.Check(host.Stop(t.Context()))
	reboot()
	expectPorts(refused, refused)

	t.Log("leaving opens them for good, even with no configuration")
	vm.runOn(host, "leave", "--keep-identity", "--agent-config", host.WriteFile("broken.yaml", "capture: ["))
	expectPorts(direct, direct)
	reboot()
	expectPorts(direct, direct)
}

func TestPortsCloseAtBootBeforeAnyApplication(t *testing.T) {
	b := newBootedMesh(t)
	b.AddGroup("captured", lab.Transparent)
	host := b.join("closing", "captured")
	host.await(`grep -q '"closed"' /var/lib/onboarding-agent/boot.json`)
	host.write("/etc/systemd/system/early.service", "[Service]\nType=oneshot\nExecStart=sh -c 'nft list ruleset >/run/seen'\n[Install]\nWantedBy=multi-user.target")
	host.run("systemd-analyze verify --man=no onboarding-ports.service; systemctl enable early; systemctl disable --now onboarding-agent")
	closed := fmt.Sprintf("grep -q 'dport %d'", b.AppPort)
	host.run("nft list ruleset | " + closed + "; nft flush ruleset")
	b.Check(host.Reboot(t.Context()))
	host.await(closed + " /run/seen")
	// The host's own firewall flushes every table, and no agent is there to put them back.
	for _, verb := range []string{"restart", "reload", "stop"} {
		host.run("systemctl " + verb + " nftables; nft list ruleset | " + closed)
	}
	host.expect("dpkg --remove onboarding-agent >/dev/null 2>&1; nft list tables | grep onboarding || true", "")
}
