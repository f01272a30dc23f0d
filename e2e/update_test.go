package e2e

import (
	"testing"

	"mesh.internal/onboarding/plane/crd/onboarding"
)

func TestHostRunsASignedAgentAndNoneOfThePlanesMaking(t *testing.T) {
	u := newUpdateMesh(t)
	host := u.joinServer("updates")
	sidecar := host.mainPID("onboarding-sidecar")
	u.releases.publish("1.1.0", "", "")
	u.releases.rollOut("server", "v1.1.0", "soak: 1s")
	u.releases.await(onboarding.RolloutComplete, "")
	host.awaitAgent("1.1.0")

	t.Log("whoever has the plane has the release's public files, and a key of their own")
	const backdoor = "touch /tmp/ran"
	genuine := u.releases.dir + "/1.1.0"
	own := *u.releases
	own.signer, _ = newSigningKey(t)
	own.publish("2.0.0", backdoor, "")
	own.publish("2.0.1", backdoor, "cp "+genuine+"/SHA256SUMS.asc "+genuine+"/onboarding-agent.asc .")
	own.publish("2.0.2", backdoor, "cp "+genuine+"/SHA256SUMS* "+genuine+"/onboarding-agent.asc .")
	for version, want := range map[string]string{"2.0.0": "a key that the host does not hold", "2.0.1": "is not valid", "2.0.2": "does not list"} {
		own.rollOut("server", version, "soak: 1s")
		own.await(onboarding.RolloutBlocked, want)
	}
	host.expect(debVersion+"; ls /tmp/ran /var/lib/onboarding-agent/agent-packages/*_2.* 2>/dev/null || true", "1.1.0 install ok installed")
	host.expect("systemctl show --value -p MainPID onboarding-sidecar; ls /etc/onboarding-agent/release-keys | wc -l", sidecar+"\n1")
}
