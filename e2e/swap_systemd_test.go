package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab"
)

func TestUnitsNamesAndPortsStillWorkAfterASwap(t *testing.T) {
	b := newBootedMesh(t)
	b.AddGroup("captured", lab.Transparent, annotation("proxy.istio.io/config", "{proxyMetadata: {ENVOY_STATUS_PORT: '15021', ENVOY_PROMETHEUS_PORT: '15090'}}"))
	b.StandIn = b.AppPort
	host := b.boot("swaps", noCloud, "")
	host.run("mkdir -p /var/lib/onboarding-agent; mount -t tmpfs -o size=400m,mode=755 small /var/lib/onboarding-agent")
	host.run("dpkg -i /mnt/old/*.deb; onboarding-agent join " + b.plane.Token("captured"))
	pid := func() int { return host.status().Sidecar.PID }
	expectPorts := func() {
		t.Helper()
		host.await("for at in 15000/ready 15020/healthz/ready 15021/healthz/ready 15090/stats/prometheus; do curl -fsS -o /dev/null localhost:$at; done")
		host.expect("curl -fsS localhost:15000/server_info | grep -o '\"state\": \"[A-Z]*\"'; curl -fsS localhost:15000/stats | grep -c 'listener_stopped: 0'", "\"state\": \"LIVE\"\n1")
		host.refuses("setpriv --reuid nobody curl -sS localhost:15000/ready", "Failed to connect")
	}
	awaitAlone := func() {
		t.Helper()
		host.await(`onboarding-agent status >/tmp/status; if grep -e ^Old: -e ^Next: -e 'on trial' /tmp/status; then false; fi
			[ $(pgrep -c envoy) = 1 ]; [ $(pgrep -c onboarding) = 1 ]; [ $(pgrep pilot-agent) = $(systemctl show --value -p MainPID onboarding-sidecar) ]`)
		host.expect("cat /proc/sys/net/ipv4/tcp_migrate_req", "0")
	}
	// A connection through the sidecar keeps it draining.
	server := netip.MustParseAddrPort(strings.TrimPrefix(b.serve(http.NotFoundHandler()), "http://"))
	restartWithAConnection := func() {
		t.Helper()
		host.run(fmt.Sprintf("systemctl stop holder || true; systemd-run --collect --unit holder bash -c 'exec 3<>/dev/tcp/%s/%d; sleep infinity'", server.Addr(), server.Port()))
		host.await(fmt.Sprint("[ $(grep -c ':", fmt.Sprintf("%04X", server.Port()), " 01 ' /proc/net/tcp) = 2 ]"))
		host.run("onboarding-agent restart")
		host.await("onboarding-agent status | grep 'draining [1-9][0-9]* connections'")
	}

	host.run("mkdir /etc/systemd/system/onboarding-sidecar.service.d; printf '[Service]\\nNice=3\\n' >/etc/systemd/system/onboarding-sidecar.service.d/own.conf; systemctl daemon-reload")
	first := pid()
	restartWithAConnection()
	second := pid()
	host.expect(fmt.Sprintf("ps -o ni= -p %d,%d | tr -d ' '", first, second), "0\n3")
	host.await("journalctl -u onboarding-sidecar | grep swap-1")
	expectPorts()
	if status := host.status(); len(status.Sidecar.Draining) != 1 || len(status.Warnings) != 0 {
		t.Errorf("the status is %+v", status)
	}

	t.Log("the old sidecar dies, and the new one does not notice")
	host.run(fmt.Sprint("kill -9 ", first))
	awaitAlone()
	expectPorts()
	if now := pid(); now != second {
		t.Errorf("the sidecar was %d, and is %d", second, now)
	}

	t.Log("the new sidecar dies while another drains, and the old one does not notice")
	restartWithAConnection()
	host.await("onboarding-agent status | grep Sidecar: | grep -v trial")
	third := pid()
	host.run(fmt.Sprint("kill -9 ", third))
	host.await(fmt.Sprintf("onboarding-agent status >/tmp/status; grep 'process [0-9]' /tmp/status | grep -vw %d; kill -0 %d", third, second))

	t.Log("systemctl restart ends them all, and starts the one in use")
	host.run("systemctl restart onboarding-sidecar")
	awaitAlone()
	expectPorts()

	t.Log("the disk fills during a swap, and the sidecar in use can still start again")
	// With under 1 MiB free, the agent would start no swap.
	host.run(`cd /var/lib/onboarding-agent; fallocate -l $(($(df --output=avail -B1 . | tail -1) - 4000000)) filler
		onboarding-agent restart >/dev/null 2>&1 &
		timeout 120 sh -c 'until grep -q outcome boot.json; do sleep 0.01; done'; cat /dev/zero >>filler || true`)
	awaitAlone()
	host.run("pkill -9 envoy")
	host.await("onboarding-agent status | grep 'Exit:.*signal: killed'; onboarding-agent status")
	host.run("rm /var/lib/onboarding-agent/filler")
	awaitAlone()

	t.Log("a limit on the unit's memory leaves no room for two")
	host.run("printf 'MemoryMax=80M\\n' >>/etc/systemd/system/onboarding-sidecar.service.d/own.conf; systemctl daemon-reload; onboarding-agent restart")
	host.run("journalctl -u onboarding-agent | grep 'stopped first since the MemoryMax of onboarding-sidecar.service has too little free memory'")
	host.run("rm /etc/systemd/system/onboarding-sidecar.service.d/own.conf; systemctl daemon-reload")
	awaitAlone()

	restartWithAConnection()
	host.run("systemctl stop onboarding-agent")
	host.expectStopped()
	host.expect("onboarding-agent leave >/dev/null 2>&1; find /var/lib/onboarding-agent -name 'swap*'", "")
}
