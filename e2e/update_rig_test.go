package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

// agentReleases is a plane's directory of the agent's releases, and the key that signs them.
type agentReleases struct {
	*lab.Mesh
	t *testing.T
	// signer is gpg's home directory.
	dir, signer string
}

func newAgentReleases(t *testing.T, m *lab.Mesh) *agentReleases {
	signer, _ := newSigningKey(t)
	return &agentReleases{Mesh: m, t: t, dir: t.TempDir(), signer: signer}
}

// publish signs a release whose agent is a shell script, or with none the real one. An edit may then spoil it.
func (r *agentReleases) publish(version, script, edit string) {
	r.t.Helper()
	draft, binary := filepath.Join(r.dir, ".draft"), r.AgentCommand
	if script != "" {
		binary = filepath.Join(r.t.TempDir(), "agent")
		r.Check(os.WriteFile(binary, []byte("#!/bin/sh\n"+script+"\n"), 0o755))
	}
	runIn(r.t, "..", fmt.Sprintf(`export GNUPGHOME=%q NFPM=%q NATIVE=%q RELEASE_KEY=%[4]s.asc; mkdir %[4]s; gpg --armor --export >$RELEASE_KEY
		packaging/package.sh %[5]q %[6]s v%[7]s %[4]s; packaging/repository.sh %[4]s; cd %[4]s; %[8]s
		cd ..; rm -rf %[7]s; mv .draft %[7]s`, r.signer, programs.Need(r.t, "nfpm"), r.AgentCommand, draft, binary, runtime.GOARCH, version, edit))
}

// rollOut applies the docs' AgentRollout to a group.
func (r *agentReleases) rollOut(group, version, pace string) {
	r.t.Helper()
	manifest, _, _ := strings.Cut(blockOf(r.t, "agent-updates.md", "kind: AgentRollout"), "  soak:")
	r.Apply(strings.NewReplacer("shop", r.Namespace, "ledger", group, "1.2.3", version).Replace(manifest) + "  " + strings.ReplaceAll(pace, ", ", "\n  "))
}

func (r *agentReleases) await(phase onboarding.RolloutPhase, message string) onboarding.RolloutStatus {
	r.t.Helper()
	return awaitRolloutOf(r.Mesh, new(onboarding.AgentRollout), "agents", phase, message)
}

// updateMesh is a mesh whose plane installs release 1.0.0 of the agent, and offers those that a test publishes.
type updateMesh struct {
	*bootedMesh
	releases *agentReleases
}

func newUpdateMesh(t *testing.T) updateMesh {
	b := newBootedMesh(t)
	b.Mesh = b.NewMesh(t)
	releases := newAgentReleases(t, b.Mesh)
	releases.publish("1.0.0", "", "")
	b.AddGroup("server", lab.Proxyless, b.EchoProbe())
	b.plane = b.StartPlane(lab.PlaneOptions{Listener: b.listen(), Flags: []string{
		"--package-dir", releases.dir + "/1.0.0", "--agent-release-dir", releases.dir, "--ask-sidecars", netip.PrefixFrom(b.network.Gateway, 24).Masked().String(),
	}})
	return updateMesh{b, releases}
}

// joinServer has a new host join group "server" by the pasted line.
func (u updateMesh) joinServer(name string, emptied ...string) *bootedHost {
	host := u.boot(name, noCloud, "", emptied...)
	host.joinBy(u.pastedLine())
	return host
}

const debVersion = "dpkg-query -W -f '${Version} ${Status}' onboarding-agent"

// awaitAgent waits until a version is installed and runs, with no update under way.
func (h *bootedHost) awaitAgent(version string) {
	h.mesh.t.Helper()
	h.await(fmt.Sprintf(`onboarding-agent status --json >/tmp/status; grep -F '"onboarding-agent_%s_' /tmp/status; grep -q '"connected": true' /tmp/status
		test ! -e /var/lib/onboarding-updater/trial`, version))
}
