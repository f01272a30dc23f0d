//go:build long

package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab/booted"
	"mesh.internal/onboarding/lab/programs"
)

func TestLongAnsibleRoleJoinsAHostAndThenChangesNothing(t *testing.T) {
	programs.Need(t, "ansible-playbook")
	b := newBootedMesh(t)
	host, dir, token := b.boot("by-ansible", noCloud, ""), t.TempDir(), b.plane.Token("server")
	host.run(fmt.Sprintf(`useradd --create-home --password '*' admin; echo 'admin ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/admin
		mkdir /home/admin/.ssh; echo %q >/home/admin/.ssh/authorized_keys; systemctl start ssh`, strings.TrimSpace(runIn(t, dir, "ssh-keygen -q -t ed25519 -N '' -f key; cat key.pub"))))
	name, port, _ := net.SplitHostPort(b.plane.Endpoint)
	for file, content := range map[string]string{
		"ca.pem":    b.plane.TrustBundle(),
		"inventory": "[ledger]\n" + host.Address.String(),
		"site.yaml": strings.NewReplacer("plane.example.com", name, "15443", port, "shop", b.Namespace, "group: ledger", "group: server").Replace(blockOf(t, "many-hosts.md", "roles:")),
	} {
		b.Check(os.WriteFile(filepath.Join(dir, file), []byte(content), 0o600))
	}
	roles, err := filepath.Abs("../examples/ansible/roles")
	b.Check(err)
	play := func(flags string) string {
		return runIn(t, dir, fmt.Sprintf(`HOME=$PWD LC_ALL=C.UTF-8 JOIN_TOKEN=%s ANSIBLE_ROLES_PATH=%q ANSIBLE_SSH_ARGS='-F none -o UserKnownHostsFile=known -o StrictHostKeyChecking=accept-new' \
			ANSIBLE_PIPELINING=true ansible-playbook --verbose --diff --inventory inventory --user admin --private-key key %s site.yaml 2>&1 || true`, token, roles, flags))
	}
	if out := play("--extra-vars onboarding_group="); !strings.Contains(out, "Set onboarding_host") || !strings.Contains(out, "changed=0") {
		t.Errorf("with no group, Ansible printed\n%s", out)
	}
	if out := play(""); !strings.Contains(out, "failed=0") || strings.Contains(out, "changed=0") || strings.Contains(out, token) {
		t.Fatalf("the first run printed\n%s", out)
	}
	host.startApplication()
	b.dial(host)

	const state = "systemctl show -p MainPID onboarding-agent onboarding-sidecar; stat -c '%n %a %y' /etc/onboarding-agent/*"
	before := host.run(state)
	if out := play(""); !strings.Contains(out, "changed=0    unreachable=0    failed=0") {
		t.Errorf("the second run printed\n%s", out)
	}
	host.expect(state, before)

	t.Log("a new token is reloaded, and restarts nothing")
	token = b.plane.Token("server")
	sidecar := host.mainPID("onboarding-sidecar")
	if out := play(""); !strings.Contains(out, "changed=2    unreachable=0    failed=0") || host.mainPID("onboarding-sidecar") != sidecar {
		t.Errorf("the run with a new token printed\n%s", out)
	}
}

func TestLongCopiesOfAGoldenImageJoinAsHostsOfTheirOwn(t *testing.T) {
	b := newBootedMesh(t)
	builder := b.boot("builder", noCloud, "")
	builder.write("/tmp/token", b.plane.Token("server", "--uses", "2", "--ephemeral"))
	builder.run("cd /tmp; cp /mnt/new/*.deb .\n" + blockOf(t, "many-hosts.md", "dpkg --install"))
	builder.run("test ! -e /var/lib/onboarding-agent")
	builder.PowerOff()

	var copies []*bootedHost
	for _, name := range []string{"first", "second"} {
		host := b.bootAs(booted.Spec{Name: name, Share: b.share, CopyOf: builder.Host})
		host.await("systemctl is-active onboarding-agent")
		host.startApplication()
		copies = append(copies, host)
	}
	b.dial(copies...)
	if first, second := copies[0].status().Host, copies[1].status().Host; first == second {
		t.Errorf("both copies are %s", first)
	}
}
