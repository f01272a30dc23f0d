//go:build long

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/lab/sidecardeb"
)

// Only the agent is emulated. The lab has no sidecar for arm64, so the package for arm64 holds this machine's programs.
// Nor is there capture, since qemu-user passes on no nftables messages.
func TestLongKernelARM64AgentJoinsAndServes(t *testing.T) {
	emulator := programs.Need(t, "qemu-aarch64")
	m := newMesh(t)
	agent := filepath.Join(m.Processes.Dir, "onboarding-agent")
	build := exec.CommandContext(t.Context(), "go", "build", "-trimpath", "-tags", "grpcnotrace", "-o", agent, "../cmd/onboarding-agent")
	build.Env = append(os.Environ(), "GOARCH=arm64", "CGO_ENABLED=0")
	_, err := programs.Output(build)
	m.Check(err)

	contents, err := sidecardeb.Standard(t.Context(), cluster.IstioVersion+"-arm64")
	m.Check(err)
	contents.Architecture, contents.Envoy = "arm64", smallEnvoy(m)
	sidecar, err := sidecardeb.Build(t.Context(), contents)
	m.Check(err)
	t.Cleanup(func() { os.RemoveAll(filepath.Dir(sidecar)) })
	m.Check(os.CopyFS(filepath.Dir(sidecar), os.DirFS(filepath.Dir(m.Sidecar))))

	m.AddGroup("server", lab.Proxyless, m.EchoProbe())
	m.AddGroup("client", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{SidecarDir: filepath.Dir(sidecar)})
	// The shell puts the emulated agent in the place of the lab's, and runs the application as it is.
	enter := []string{"sh", "-c", fmt.Sprintf(`[ "$0" != %q ] || exec %q %q "$@"; exec "$0" "$@"`, m.Agent, emulator, agent)}
	if os.Geteuid() == 0 {
		enter = append([]string{"setpriv", "--bounding-set", "-net_admin"}, enter...)
	}
	host := m.StartHost(lab.HostOptions{Token: plane.Token("server"), Enter: enter})
	if status := host.AwaitSidecar(); status.Sidecar.Version != contents.Version {
		t.Errorf("the host runs sidecar %q, and not the one for arm64", status.Sidecar.Version)
	}
	host.Serve()
	name := host.AwaitServing().Host
	call := plane.Join("client").Dial("server").AwaitServers(host)
	if call.ServerID != m.Identity("server") {
		t.Errorf("the call was %+v", call)
	}

	m.Check(host.Stop(t.Context()))
	m.Check(host.Start(t.Context()))
	if again := host.AwaitSidecar().Host; again != name {
		t.Errorf("the host was %s, and after a restart is %s", name, again)
	}
}
