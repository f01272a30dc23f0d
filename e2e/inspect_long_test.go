//go:build long

package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/programs"
)

// This is long for the first build of istioctl.
func TestLongIstioctlReadsWhatProxyConfigPrints(t *testing.T) {
	istioctl := programs.Need(t, "istioctl")
	m := newMesh(t)
	plane := m.StartPlane(lab.PlaneOptions{})
	host := joinWithSecrets(m, plane)
	name := m.Namespace + "/" + host.AwaitServing().Host
	host.Caller("web").AwaitServers(host.Host)
	dump := plane.Run("proxy-config", name)
	for kind, want := range map[string]string{"listener": host.Address, "cluster": "web." + m.Namespace, "route": "web." + m.Namespace, "secret": "ACTIVE", "bootstrap": "TRACER_API_KEY", "endpoint": host.Address} {
		cmd := exec.CommandContext(t.Context(), istioctl, "proxy-config", kind, "--file", "-")
		cmd.Env, cmd.Stdin = []string{"KUBECONFIG=" + m.Kubeconfig}, strings.NewReader(dump)
		if kind == "endpoint" {
			cmd.Stdin = strings.NewReader(plane.Run("proxy-config", name, "clusters"))
		}
		out, err := programs.Output(cmd)
		m.Check(err)
		expectParts(t, out, want)
	}
}
