//go:build long

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

const (
	// crashingAgent first stores a state that the old agent cannot read.
	crashingAgent = `cd /var/lib/onboarding-agent; echo '{"format": 2}' | tee identity.json >boot.json; exit 1`
	// unlinkedAgent is the real one, with a proxy that does not exist.
	unlinkedAgent = `https_proxy=http://127.0.0.1:9 exec /usr/local/bin/real-agent "$@"`
)

func TestLongFiveHostsChangeAgentsUnderLoadAndUndoFaultyOnes(t *testing.T) {
	u := newUpdateMesh(t)
	u.AddHTTPGroup("caller")
	u.AddHTTPGroup("web")
	u.Apply(fmt.Sprintf(`{apiVersion: networking.istio.io/v1, kind: WorkloadGroup, metadata: {name: web},
		spec: {metadata: {labels: {app: web}, annotations: {sidecar.istio.io/interceptionMode: REDIRECT}}, template: {serviceAccount: web, ports: {http: %d}}}}`, u.AppPort))
	runIn(t, ".", "cp "+u.App+" "+u.share+"/app")
	var hosts []*bootedHost
	var servers []*lab.Host
	for i := range 5 {
		host := u.boot(fmt.Sprint("web", i), noCloud, "")
		host.run(fmt.Sprintf("systemd-run --unit app --uid nobody /mnt/app serve --name %s --http :%d", host.Name, u.AppPort))
		host.run(u.pastedLineFor("web") + "\ncp /usr/bin/onboarding-agent /usr/local/bin/real-agent")
		host.await("ls /var/lib/onboarding-agent/agent-packages/*_1.0.0_*.signature")
		hosts, servers = append(hosts, host), append(servers, &lab.Host{Name: host.Name})
	}
	all := func(script string) (out []string) {
		for _, host := range hosts {
			out = append(out, host.run(script))
		}
		return out
	}
	const sidecarProcesses = "pgrep -x pilot-agent; pgrep -x envoy"
	sidecars := all(sidecarProcesses)
	caller := u.plane.JoinHTTP("caller", "caller").Caller("web")
	caller.AwaitServers(servers...)
	load, withdrawals := caller.StartLoadOf(50), watchWithdrawals(u.Mesh, "web")
	expectAll := func(version string) {
		t.Helper()
		for _, host := range hosts {
			host.awaitAgent(version)
			host.expect(debVersion, version+" install ok installed")
		}
	}

	t.Log("forward, with a plane that no longer has the old release")
	u.releases.publish("1.1.0", "", "")
	u.Check(os.RemoveAll(u.releases.dir + "/1.0.0"))
	u.releases.rollOut("web", "1.1.0", "soak: 3s, maxUnavailable: 2")
	if status := u.releases.await(onboarding.RolloutComplete, ""); status.Updated != 5 {
		t.Errorf("the status is %+v", status)
	}
	expectAll("1.1.0")
	if shown := u.plane.Run("rollout", "status", u.Namespace+"/agents"); !strings.Contains(shown, "agent 1.1.0") {
		t.Errorf("rollout status shows\n%s", shown)
	}

	t.Log("and back")
	u.plane.Run("rollout", "undo", u.Namespace+"/agents")
	u.releases.await(onboarding.RolloutComplete, "")
	expectAll("1.0.0")

	for _, faulty := range []struct{ version, script, reason string }{{"1.2.0", crashingAgent, "crashed"}, {"1.3.0", unlinkedAgent, "no link to the plane"}} {
		t.Log("an agent that fails:", faulty.reason)
		u.releases.publish(faulty.version, faulty.script, "")
		// This outlasts the 25 s after which the plane would withdraw a silent host.
		u.releases.rollOut("web", faulty.version, "soak: 3s, maxUnavailable: 2, readyTimeout: 40s")
		u.releases.await(onboarding.RolloutHalted, faulty.reason)
		expectAll("1.0.0")
		load.AwaitCalls(250)
		if tried := strings.Join(all("grep -c 'status installed .* "+faulty.version+"' /var/log/dpkg.log || true"), ""); strings.ReplaceAll(tried, "0", "") != "1" {
			t.Errorf("the hosts have installed it %s times", tried)
		}
	}
	tally := load.StopClean()
	t.Logf("%d calls, and none failed", tally.Calls)
	if _, ever := withdrawals(); ever != 0 || fmt.Sprint(all(sidecarProcesses)) != fmt.Sprint(sidecars) {
		t.Errorf("%d hosts were withdrawn, and the sidecars were %q and are %q", ever, sidecars, all(sidecarProcesses))
	}
}

func TestLongAgentUpdateRefusesOrWaitsAndSaysWhy(t *testing.T) {
	u := newUpdateMesh(t)
	releases, host := u.releases, u.joinServer("picky")
	configure := func(updates string) {
		host.run("cd /etc/onboarding-agent; sed -i /^updates:/d agent.config.yaml; echo 'updates: " + updates + "' >>agent.config.yaml; systemctl reload onboarding-agent")
	}
	agent := host.mainPID("onboarding-agent")
	otherArchitecture := `for f in *.deb; do cp $f ${f%_*}_other.deb; echo >>$f; done; sha256sum onboarding-agent_* >SHA256SUMS; gpg --yes --armor --detach-sign SHA256SUMS
		mv *_other.deb $(ls *.deb | grep -v other)`
	for _, bad := range []struct{ version, edit, want string }{
		{"1.0.1", "rm SHA256SUMS.asc", "is not signed"},
		{"1.0.2", "truncate -s 1000 *.deb", "cut short"},
		{"1.0.3", otherArchitecture, "another architecture"},
		{"0.9.0", "", "too old"},
	} {
		releases.publish(bad.version, "exit 1", bad.edit)
		releases.rollOut("server", bad.version, "soak: 1s")
		releases.await(onboarding.RolloutBlocked, bad.want)
	}
	releases.rollOut("server", "7.7.7", "soak: 1s")
	releases.await(onboarding.RolloutBlocked, "neither the host nor the plane has")
	host.run("onboarding-agent status | grep 'Update: *refused'")

	t.Log("the owner turns updates off")
	releases.publish("1.1.0", "", "")
	configure("{enabled: false}")
	releases.rollOut("server", "1.1.0", "soak: 1s")
	releases.await(onboarding.RolloutBlocked, "updates.enabled to false")

	t.Log("a held lock, and then a full disk")
	host.run(`systemd-run --unit locker python3 -c 'import fcntl, time; f = open("/var/lib/dpkg/lock-frontend", "w"); fcntl.lockf(f, fcntl.LOCK_EX); time.sleep(999)'`)
	host.await("! dpkg --configure -a")
	configure("{}")
	releases.await(onboarding.RolloutProgressing, "package manager's lock")
	host.run(`cd /var/lib; cp -a onboarding-updater /tmp/kept; mount -t tmpfs -o size=20m small onboarding-updater; cp -a /tmp/kept/. onboarding-updater; systemctl stop locker`)
	releases.await(onboarding.RolloutProgressing, "free space")
	host.expect(debVersion+"; echo; systemctl show --value -p MainPID onboarding-agent", "1.0.0 install ok installed\n"+agent)
	host.run("mount -o remount,size=500m /var/lib/onboarding-updater")
	releases.await(onboarding.RolloutComplete, "")
	host.awaitAgent("1.1.0")

	t.Log("the owner lowers the floor")
	releases.publish("0.9.0", "", "")
	configure("{minimumVersion: 0.9.0}")
	releases.rollOut("server", "0.9.0", "soak: 1s")
	releases.await(onboarding.RolloutComplete, "")
	host.awaitAgent("0.9.0")

	t.Log("a new key, which the old one has signed as the docs say")
	home, key := newSigningKey(t)
	runIn(t, t.TempDir(), fmt.Sprintf("cp %s/signing-key.asc old-key.asc; cp %s new-key.asc\n%s\ngpgconf --kill gpg-agent; gpg --homedir %s --batch --import signing-key.asc 2>&1",
		releases.signer, key, blockOf(t, "releases.md", "--quick-sign-key"), home))
	releases.signer = home
	releases.publish("1.2.0", "", "")
	releases.rollOut("server", "1.2.0", "soak: 1s")
	releases.await(onboarding.RolloutComplete, "")
	host.awaitAgent("1.2.0")
	host.expect("ls /etc/onboarding-agent/release-keys | wc -l", "2")

	t.Log("a host that joined before there were updates")
	host.run(`sed -i 's/,"updates":true//' /var/lib/onboarding-agent/identity.json; systemctl restart onboarding-agent`)
	releases.rollOut("server", "1.1.0", "soak: 1s")
	releases.await(onboarding.RolloutBlocked, "must set updates.enabled to true")
	configure("{enabled: true}")
	releases.await(onboarding.RolloutComplete, "")
	host.awaitAgent("1.1.0")
}

func TestLongRPMHostUpdatesAndUndoesWithThePlaneDown(t *testing.T) {
	u := newUpdateMesh(t)
	// Without this tool the host passes for an rpm system.
	host := u.joinServer("rpm", "usr/bin/dpkg-query")
	host.run("cp /usr/bin/onboarding-agent /usr/local/bin/real-agent")
	sidecar := host.mainPID("onboarding-sidecar")
	u.releases.publish("1.1.0", "", "")
	u.releases.rollOut("server", "1.1.0", "soak: 1s")
	u.releases.await(onboarding.RolloutComplete, "")

	u.releases.publish("1.2.0", unlinkedAgent, "")
	u.releases.rollOut("server", "1.2.0", "readyTimeout: 15s")
	host.await("grep _1.2.0_ /usr/share/onboarding-agent/package")
	u.plane.Replicas[0].Kill()
	host.await("grep _1.1.0_ /usr/share/onboarding-agent/package; test ! -e /var/lib/onboarding-updater/trial")
	host.await("onboarding-agent status | grep 'the last one was undone'")
	host.expect("rpm --verify onboarding-agent; rpm -q --qf '%{VERSION}\n' onboarding-agent; systemctl show --value -p MainPID onboarding-sidecar", "1.1.0\n"+sidecar)
}
