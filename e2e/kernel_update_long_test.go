//go:build long

package e2e

import (
	"fmt"
	"runtime"
	"testing"

	"mesh.internal/onboarding/lab/qemu"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

func TestLongKernelPowerCutDuringAnUpdateLeavesAWorkingAgent(t *testing.T) {
	g := bootGuest(t, qemu.Spec{Name: "updated"})
	g.join()
	host := g.status().Host
	releases := newAgentReleases(t, g.site.Mesh)
	releases.dir = g.packages
	// The user data has installed a package that is not signed, and that no update could return to.
	releases.publish("1.0.1", "", "")
	g.site.Check(g.Copy(t.Context(), fmt.Sprintf("%s/1.0.1/onboarding-agent_1.0.1_%s.deb", releases.dir, runtime.GOARCH), "/root/signed.deb"))
	g.run("dpkg --install /root/signed.deb; sync")
	expectWorking := func() {
		t.Helper()
		g.await(`onboarding-agent status --json | grep -F '"onboarding-agent_1.1.0_'; test ! -e /var/lib/onboarding-updater/trial`)
		g.awaitServing()
		g.awaitTraffic()
		g.expect(debVersion+"; dpkg --verify onboarding-agent; dpkg --audit", "1.1.0 install ok installed")
		if again := g.status().Host; again != host {
			t.Errorf("the host was %s, and is %s", host, again)
		}
	}
	cutPower := func() {
		g.CutPower()
		g.site.Check(g.PowerOn(t.Context()))
		g.step("it has booted again")
	}
	const pace = "soak: 5s, readyTimeout: 15m"

	g.step("the power goes while dpkg unpacks the new agent")
	releases.publish("1.1.0", "", "")
	releases.rollOut("guest", "1.1.0", pace)
	g.run("until [ -s /usr/bin/onboarding-agent.dpkg-new ]; do sleep 0.2; done; systemctl kill --signal STOP onboarding-updater")
	g.expect("dpkg-query -W -f '${db:Status-Status}' onboarding-agent", "half-installed")
	cutPower()
	expectWorking()

	g.step("the power goes once an agent that cannot start is installed")
	releases.publish("1.2.0", "exit 1", "")
	releases.rollOut("guest", "1.2.0", pace)
	g.run(`until grep -q _1.2.0_ /usr/share/onboarding-agent/package; do sleep 0.2; done; systemctl kill --kill-who main --signal STOP onboarding-updater
		while pgrep -x dpkg --runstates D,R,S; do sleep 0.5; done; sync; ! onboarding-agent version`)
	cutPower()
	expectWorking()
	releases.await(onboarding.RolloutHalted, "")
	g.run("onboarding-agent status | grep 'undone: agent 1.2.0 crashed'")
}
