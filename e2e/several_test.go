package e2e

import (
	"fmt"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab/cloudmock"
)

// The tests with pods have several workloads with Envoy, which join by tokens.
func TestCloudHostMovesToSeveralWorkloads(t *testing.T) {
	b := newBootedMesh(t)
	instance, hostSetting := b.launchEC2()
	host := b.boot("moves", hostSetting, b.plane.Run("cloud-init", b.Namespace+"/server"))
	host.await("systemctl is-active onboarding-agent")
	host.startApplication()
	client := b.dial(host)

	t.Log("the documented step")
	join := "onboarding-agent join --workload echo --unit echo --restart --group " + b.Namespace + "/server"
	host.refuses(join, "run `onboarding-agent leave` first")
	host.run("cp -a /etc/onboarding-agent /tmp/saved; systemctl disable onboarding-app@echo; onboarding-agent leave; cp -a /tmp/saved/. /etc/onboarding-agent")
	host.refuses(join, "remove its workloadGroup")
	host.run(fmt.Sprintf(`cd /etc/onboarding-agent; sed -i '/^workloadGroup:/,+2d' onboarding.config.yaml
		mkdir -p workloads; echo '{units: [echo], applicationGroup: nogroup}' >workloads/echo.yaml
		sed -i 's/%s/0.0.0.0/g; s,/app/,/workloads/echo/app/,' /etc/systemd/system/echo.service; systemctl daemon-reload`, host.Address))
	host.run(join)
	b.awaitServers(client, host)

	t.Log("each workload is admitted on its own")
	host.run("printf '[Service]\\nUser=nobody\\nExecStart=sleep infinity' >/etc/systemd/system/idle.service; systemctl daemon-reload")
	second := "onboarding-agent join --workload idle --unit idle --host-port grpc=7000 --for sidecar --group " + b.Namespace
	host.refuses(second+"/nowhere", "nowhere")
	host.run("onboarding-agent wait --workload echo --timeout 1m; " + second + "/client")
	host.expect("onboarding-agent status --json | grep '\"host\": .*"+instance.VM().ID+"' | sort -u | wc -l", "2")

	t.Log("a new key gets no workload of the instance, unless its disk is new")
	host.run("onboarding-agent leave --workload idle")
	host.run(`systemctl stop onboarding-agent; rm /var/lib/onboarding-agent/identity.json; systemctl start onboarding-agent`)
	host.refuses(second+"/client", "another key")
	instance.Update(func(vm *cloudmock.VM) { vm.Disk = "vol-0123456789abcdef0" })
	host.run("systemctl restart onboarding-agent; onboarding-agent wait --for sidecar --timeout 2m; systemctl restart echo")
	b.awaitServers(client, host)

	t.Log("leaving takes every workload away")
	// Unlike a proxyless application, this one can run outside the mesh.
	host.run("systemctl start idle; onboarding-agent leave --restart")
	host.await("test /proc/$(systemctl show --value -p MainPID idle)/ns/net -ef /proc/1/ns/net")
	if left := host.run("ip -brief link; nft list tables; ls /etc/systemd/system/*.d/ 2>&1 || true"); strings.Contains(left, "onboarding") {
		t.Errorf("the host still has\n%s", left)
	}
	if names := b.plane.Run("hosts", "-A", "-o", "name"); strings.Contains(names, instance.VM().ID) {
		t.Errorf("the plane still has\n%s", names)
	}
}
