//go:build long

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/qemu"
	"mesh.internal/onboarding/lab/report"
)

// The commands that open a firewall are those of docs/networking.md and docs/workloads.md.
func TestLongKernelFirewallsAndDocker(t *testing.T) {
	g := bootGuest(t, qemu.Spec{Name: "filtered"})
	g.awaitCalls(g.outsider(guestPort), g.outsider(uncapturedPort))
	g.besideFirewalld()
	g.besideUfw()
	g.besideDocker()
	g.asAWorkload()
}

// startFirewalld is repeated, since on a slow guest firewall-cmd gives up before the rules are in place.
const startFirewalld = "systemctl start firewalld; firewall-cmd --state"

func (g *guest) besideFirewalld() {
	g.run("systemctl start cloud-final")
	g.step("a join beside firewalld, with no port opened")
	g.await(startFirewalld)
	g.expectFailure(g.outsider(guestPort), "firewalld has not opened the port")
	g.join()
	g.awaitTraffic()
	g.survives("firewall-cmd --reload", "firewall-cmd --complete-reload", "systemctl restart firewalld; firewall-cmd --state || firewall-cmd --state")
	g.expectFailure(g.outsider(uncapturedPort), "firewalld has not opened the port")

	g.step("only the mesh's policy guards a captured port, as preflight says")
	g.run("onboarding-agent preflight | grep 'firewalld lets in every captured connection'")
	g.setMutualTLS("PERMISSIVE")
	g.awaitCalls(g.outsider(guestPort))
	g.setMutualTLS("STRICT")
	g.eventually("STRICT to refuse plaintext", func() error {
		if call, err := g.outsider(guestPort).Call(); err == nil {
			return fmt.Errorf("it got %+v", call)
		}
		return nil
	})
	g.survives("systemctl stop firewalld")
}

// dropPooled ends the connections that the peer's sidecar holds to the guest, which a firewall would let live.
func (g *guest) dropPooled() {
	g.t.Helper()
	g.run("ss --kill --tcp state established '( sport = :15006 or dport = :8080 )' >/dev/null")
}

func (g *guest) besideUfw() {
	g.step("ufw, with the application's port opened")
	g.run(fmt.Sprintf("ufw allow 22,%d/tcp; ufw --force enable; onboarding-agent preflight | grep -F '(ufw)'", guestPort))
	g.dropPooled()
	g.awaitWarning(g.inbound(), "`ufw allow 15006/tcp`")
	g.survives("ufw allow 15006/tcp", "ufw reload", "systemctl restart ufw")
	g.expectFailure(g.outsider(uncapturedPort), "ufw has not opened the port")

	g.step("ufw denies outgoing connections too")
	g.run(fmt.Sprintf("ufw allow out 15443,%d/tcp; ufw default deny outgoing", guestPort))
	g.awaitWarning(g.outbound(), "`ufw allow out to 127.0.0.1 port 15001 proto tcp`")
	g.survives("ufw allow out to 127.0.0.1 port 15001 proto tcp")
	g.run("ufw default allow outgoing")
}

// besideDocker leaves ufw on, as on many hosts that have Docker.
func (g *guest) besideDocker() {
	const (
		publishedPort = 9091
		// The image is little more than the links into the guest's /usr.
		docker = "docker run --volume /usr:/usr:ro "
		client = " lab " + curl
	)
	g.survives("systemctl start docker")
	g.run("onboarding-agent preflight | grep 'Docker runs here'; tar -C / -c bin lib lib64 | docker import - lab")

	g.step("a container takes the application's place, and publishes a second port")
	g.run(fmt.Sprintf("systemctl stop app; %s --detach --name web --restart always --publish %d:80 --publish %d:80 lab /usr/local/bin/app serve --name container --http :80",
		docker, guestPort, publishedPort))
	outside := g.site.serveHTTP("10.64.0.9:80", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "outside") }))
	expectContainer := func() {
		g.t.Helper()
		for _, caller := range []lab.Caller{g.inbound(), g.outsider(publishedPort)} {
			g.eventually("the container to answer", func() error {
				call, err := caller.Call()
				if err == nil && call.Server != "container" {
					return fmt.Errorf("it got %+v", call)
				}
				return err
			})
		}
		g.expectFailure(g.outsider(guestPort), "it was in plaintext, to a published port")
		g.expect("docker exec web curl -fsS --max-time 60 "+outside, "outside")
	}
	expectContainer()

	g.step("containers call the mesh")
	fromContainer := func(flags string) lab.Caller {
		return g.site.Calling(func() (report.Call, error) { return g.callPeer(docker + "--rm " + flags + client) })
	}
	g.awaitCalls(fromContainer("--network host"))
	bridged := fromContainer(fmt.Sprintf("--add-host peer.%s.svc:%s", g.site.Namespace, g.clusterIP("peer")))
	g.expectFailure(bridged, "it came from the bridge, which is not captured")
	g.run("ufw allow in on docker0 to any port 15001 proto tcp")
	g.addGroup("guest", "istio.io/reroute-virtual-interfaces: docker0")
	g.awaitCalls(bridged)
	g.addGroup("guest", "")
	g.awaitServing()

	for _, script := range []string{"systemctl restart docker", `echo '{"userland-proxy": false}' >/etc/docker/daemon.json; systemctl restart docker`} {
		g.survives(script)
		expectContainer()
	}
	g.run("docker rm --force web; systemctl start app")
}

// asAWorkload joins again as one of several workloads, whose traffic the host forwards.
func (g *guest) asAWorkload() {
	g.step("the running application joins as a workload, beside ufw and Docker")
	g.write("/root/token", g.plane.Token("guest"))
	g.run("onboarding-agent leave")
	if out, _ := g.Run(g.t.Context(), "onboarding-agent join --workload app --unit app --restart --for sidecar --timeout 8m </root/token"); strings.Contains(out, "in use by") {
		g.t.Errorf("join took the application for another program:\n%s", out)
	}
	g.await("onboarding-agent wait --workload app --for sidecar --timeout 5m")
	g.run("systemctl restart app")
	outbound := g.site.Calling(func() (report.Call, error) {
		return g.callPeer("nsenter --target $(systemctl show --value -p MainPID app) --net --mount --setuid 65534 " + curl)
	})
	for _, way := range []struct{ advice, open, close string }{
		{
			"ufw route allow in on onboarding+",
			"ufw route allow in on onboarding+; ufw route allow out on onboarding+; ufw reload",
			"ufw disable; systemctl restart docker; iptables -P FORWARD DROP",
		},
		{
			"iptables -I DOCKER-USER -i onboarding+ -j ACCEPT",
			"iptables -I DOCKER-USER -i onboarding+ -j ACCEPT; iptables -I DOCKER-USER -o onboarding+ -j ACCEPT",
			"systemctl stop docker.socket docker; iptables -P FORWARD ACCEPT",
		},
	} {
		g.await("onboarding-agent status | grep -F '" + way.advice + "'")
		g.step(way.open)
		g.run(way.open)
		g.awaitCalls(g.inbound(), outbound)
		g.run(way.close)
	}

	g.step("firewalld lets calls in to a workload, but not out")
	g.await(startFirewalld)
	g.awaitCalls(g.inbound())
	g.run("nsenter --net=/run/onboarding-agent/netns/app ss --kill --tcp state established 'dport = :8080' >/dev/null")
	g.awaitWarning(outbound, "--zone=trusted --add-interface=onboarding+")
	g.run("firewall-cmd --permanent --zone=trusted --add-interface=onboarding+; firewall-cmd --reload")
	g.awaitCalls(g.inbound(), outbound)
	g.expectFailure(g.outsider(guestPort), "it was in plaintext")
	g.step("done")
}
