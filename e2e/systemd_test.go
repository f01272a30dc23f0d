package e2e

import (
	"fmt"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab"
)

// join boots a host, installs the old deb and joins a group, without waiting for an application.
func (b *bootedMesh) join(name, group string) *bootedHost {
	b.t.Helper()
	host := b.boot(name, noCloud, "")
	host.run("dpkg -i /mnt/old/*.deb; onboarding-agent join --for sidecar " + b.plane.Token(group))
	return host
}

func TestAgentComesAndGoesUnderLoad(t *testing.T) {
	b := newBootedMesh(t)
	// With one host, any withdrawal fails calls.
	host := b.join("only", "server")
	host.startApplication()
	load := b.dial(host).StartLoad()
	sidecar := host.mainPID("onboarding-sidecar")

	for _, event := range []string{
		"systemctl restart onboarding-agent",
		"kill -9 $(systemctl show --value -p MainPID onboarding-agent)",
		"kill -TERM $(systemctl show --value -p MainPID onboarding-agent)",
		"dpkg -i /mnt/new/*.deb",
	} {
		agent := host.mainPID("onboarding-agent")
		host.run(event)
		host.awaitNewAgent(agent)
		load.AwaitCalls(50)
		if now := host.mainPID("onboarding-sidecar"); now != sidecar {
			t.Fatalf("after `%s` the sidecar is process %s, not %s", event, now, sidecar)
		}
	}
	host.expect("dpkg-query -W -f '${Version}' onboarding-agent", "1.0.0")

	agent := host.mainPID("onboarding-agent")
	fed := host.run("systemctl show -p WatchdogTimestampMonotonic onboarding-agent")
	host.run("cd /etc/onboarding-agent; cp agent.config.yaml /root/; echo 'sidecar: [' >>agent.config.yaml")
	host.refuses("systemctl reload onboarding-agent", "failed")
	host.await("onboarding-agent status --json | grep agent.config.yaml")
	load.AwaitCalls(50)
	host.run("cp /root/agent.config.yaml /etc/onboarding-agent/; systemctl daemon-reexec; systemctl reload onboarding-agent")
	host.await("! onboarding-agent status --json | grep agent.config.yaml")
	host.run("cd /etc/onboarding-agent; echo 'capture: {excludeUsers: [nobdy]}' >>agent.config.yaml; systemctl reload onboarding-agent")
	host.await("onboarding-agent status | grep 'old configuration stays.*nobdy'")
	host.await("systemctl show -p StatusText onboarding-agent | grep -i serving")
	host.await("[ $(systemctl show -p WatchdogTimestampMonotonic onboarding-agent) != " + fed + " ]")
	host.expect("systemctl show --value -p MainPID onboarding-agent onboarding-sidecar | xargs", agent+" "+sidecar)
	load.StopClean()

	// systemd brings back a sidecar that dies, and the agent one that was stopped.
	for _, event := range []string{"kill -9 " + sidecar, "systemctl stop onboarding-sidecar"} {
		host.run(event)
		host.await("pid=$(systemctl show --value -p MainPID onboarding-sidecar); [ $pid != " + sidecar + ` ]; [ $pid != 0 ]
			onboarding-agent status --json | grep -E "\"pid\": *$pid\b"; onboarding-agent wait --timeout 1s`)
		sidecar = host.mainPID("onboarding-sidecar")
	}

	// An agent that cannot start leaves the sidecar running, and does not keep an administrator from stopping it.
	host.run("mv /usr/bin/onboarding-agent /root/; kill -9 " + agent)
	host.await("journalctl -u onboarding-agent | grep 203/EXEC")
	host.expect("systemctl show --value -p MainPID onboarding-sidecar", sidecar)
	host.expect("systemctl stop onboarding-sidecar; pgrep pilot-agent || true", "")
}

func TestOneOfTwoHostsGoesUnderLoad(t *testing.T) {
	b := newBootedMesh(t)
	stays, goes := b.join("stays", "server"), b.join("goes", "server")
	stays.startApplication()
	goes.startApplication()
	client := b.dial(stays, goes)
	load := client.StartLoad()
	name := goes.status().Host

	goes.run("systemctl restart echo")
	b.awaitServers(client, stays, goes)

	b.Check(goes.Reboot(t.Context()))
	b.awaitServers(client, stays, goes)
	if after := goes.status().Host; after != name {
		t.Errorf("the host came back as %s, not %s", after, name)
	}

	// A restart of the application does not undo an administrator's cordon.
	goes.run("onboarding-agent cordon; systemctl restart echo")
	goes.await("systemctl is-active onboarding-withdraw@echo")
	goes.await("onboarding-agent status | grep 'Not serving.*cordoned by admin'")
	goes.run("onboarding-agent uncordon")
	b.awaitServers(client, stays, goes)

	goes.run("dpkg --remove onboarding-agent")
	goes.expectStopped()
	b.Eventually("the entry to go", func() error {
		for _, entry := range b.Entries() {
			if entry.Name == name {
				return fmt.Errorf("%s is still there", name)
			}
		}
		return nil
	})
	b.awaitServers(client, stays)
	load.StopClean()

	goes.run("test -e /var/lib/onboarding-agent/identity.json; dpkg --purge onboarding-agent")
	goes.expect("find /etc /usr /var/lib /run -name '*onboarding*' -not -path '/run/systemd/units/*' -not -path '/run/systemd/propagate/*'", "")
}

// Capture, the hosts file, exec probes and log files all need something that a sandbox could take away.
func TestTransparentModeInsideTheSandbox(t *testing.T) {
	b := newBootedMesh(t)
	b.AddGroup("captured", lab.Transparent, `probe: {exec: {command: [sh, -c, 'id -un >/tmp/prober']}, periodSeconds: 1, timeoutSeconds: 10}`)
	host := b.boot("captured", noCloud, "")
	host.run(`sed -i 's|^sidecar:.*|sidecar: {stdout: {filename: "/var/log/100% sidecar.log"}}|' /etc/onboarding-agent/agent.config.yaml`)
	host.run("dpkg -i /mnt/old/*.deb; onboarding-agent join --for sidecar " + b.plane.Token("captured"))
	host.await("grep -x onboarding-probe /tmp/prober")
	host.await("test -s '/var/log/100% sidecar.log'")
	host.run("head -c 21M /dev/zero >>'/var/log/100% sidecar.log'")
	host.await("test -s '/var/log/100% sidecar.log.1'; test $(stat -c %s '/var/log/100% sidecar.log') -lt 1000000")
	if rules := host.run("nft list ruleset"); !strings.Contains(rules, "15001") {
		t.Errorf("nothing is captured:\n%s", rules)
	}

	// Removal undoes what a crashed agent has left.
	host.run("mkdir -p /run/systemd/system/onboarding-agent.service.d; cd /run/systemd/system/onboarding-agent.service.d; printf '[Service]\\nRestart=no\\n' >once.conf")
	host.run("systemctl daemon-reload; kill -9 " + host.mainPID("onboarding-agent"))
	host.await("systemctl is-failed onboarding-agent")
	host.run("dpkg --remove onboarding-agent")
	host.expect("nft list ruleset; pgrep -l 'pilot|envoy' || true; cat /etc/hosts", "127.0.0.1 localhost captured")
}
