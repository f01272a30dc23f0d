//go:build long

package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"mesh.internal/onboarding/lab/qemu"
)

func TestLongKernelSELinuxResolvedAndAPowerCut(t *testing.T) {
	g := bootGuest(t, qemu.Spec{Name: "enforcing", SELinux: true})
	g.expect("getenforce", "Enforcing")
	g.join()
	g.awaitTraffic()
	g.expectFailure(g.outsider(guestPort), "it was in plaintext")
	g.expectNames()

	g.expectSELinuxContent()
	g.cutPowerDuringAWrite()

	g.step("a swap")
	old := g.status().Sidecar.PID
	// On a busy machine, an emulated sidecar may miss the two minutes that a swap gives it.
	g.await("onboarding-agent restart")
	g.awaitTraffic()
	if status := g.status(); status.Sidecar.PID == old {
		t.Errorf("the sidecar is still process %d: %+v", old, status)
	}
	g.run("journalctl -u onboarding-agent | grep 'starting beside the old one'")
	g.expectSELinuxContent()
	g.run("chcon -t user_tmp_t /usr/bin/onboarding-agent; onboarding-agent doctor 2>&1 | grep 'restorecon /usr/bin/onboarding-agent'")
}

// expectSELinuxContent allows denials of Debian's own services, of which its policy has some at every boot.
func (g *guest) expectSELinuxContent() {
	g.t.Helper()
	g.expect("getenforce; stat -c %C /etc/hosts; restorecon -Rnv /usr/bin/onboarding-agent /usr/lib/systemd/system/onboarding-*", "Enforcing\nsystem_u:object_r:net_conf_t:s0")
	log := g.run("cat /var/log/audit/audit.log; dmesg")
	if !strings.Contains(log, "unit=onboarding-sidecar") {
		g.t.Errorf("the audit log has no word of the sidecar's unit:\n%s", log)
	}
	for line := range strings.Lines(log) {
		if strings.Contains(line, "avc:  denied") || strings.Contains(line, "SELINUX_ERR") {
			for _, ours := range []string{"onboarding", "istio", "pilot-agent", "envoy", "initrc_", "useradd", "groupadd"} {
				if strings.Contains(line, ours) {
					g.t.Errorf("SELinux refused something: %s", line)
					break
				}
			}
		}
	}
	g.run("onboarding-agent doctor")
}

// expectNames asks systemd-resolved for a name of the mesh and for one of the router's, through the C library and through its stub.
func (g *guest) expectNames() {
	g.t.Helper()
	g.step("names, through systemd-resolved")
	outside := netip.MustParseAddr("10.64.0.9")
	g.serveDNS(outside)
	g.expect("grep -o -w resolve /etc/nsswitch.conf; grep ^nameserver /etc/resolv.conf", "resolve\nnameserver 127.0.0.53")
	for name, address := range map[string]string{"peer." + g.site.Namespace + ".svc.cluster.local": g.clusterIP("peer"), "files.example": outside.String()} {
		for _, source := range []string{"resolve", "dns"} {
			g.await(fmt.Sprintf("getent -s %s ahostsv4 %s | grep -F '%s '", source, name, address))
		}
	}
	g.survives("systemctl restart systemd-resolved")
}

// serveDNS is the guest's DNS server, at which every name has one address.
func (g *guest) serveDNS(address netip.Addr) {
	g.t.Helper()
	var (
		conn net.PacketConn
		err  error
	)
	g.site.router.Do(func() { conn, err = net.ListenPacket("udp4", qemu.Gateway+":53") })
	g.site.Check(err)
	g.t.Cleanup(func() { conn.Close() })
	go func() {
		for packet := make([]byte, 4096); ; {
			n, from, err := conn.ReadFrom(packet)
			if err != nil {
				return
			}
			var message dnsmessage.Message
			if message.Unpack(packet[:n]) != nil || len(message.Questions) != 1 {
				continue
			}
			message.Response, message.RecursionAvailable = true, true
			if asked := message.Questions[0]; asked.Type == dnsmessage.TypeA {
				message.Answers = []dnsmessage.Resource{{
					Header: dnsmessage.ResourceHeader{Name: asked.Name, Class: asked.Class}, Body: &dnsmessage.AResource{A: address.As4()},
				}}
			}
			if answer, err := message.Pack(); err == nil {
				_, _ = conn.WriteTo(answer, from)
			}
		}
	}()
}

// cutPowerDuringAWrite kills QEMU just after one write of the state has returned, and in the middle of the next.
// Nothing has synced the whole disk since the first boot, so this is also a power cut just after the install.
func (g *guest) cutPowerDuringAWrite() {
	g.t.Helper()
	const (
		checksums = "cd /etc/onboarding-agent; sha256sum *.yaml ca.pem /var/lib/onboarding-agent/identity.json /usr/bin/onboarding-agent"
		drafts    = "find /var/lib/onboarding-agent -maxdepth 1 -name '.*.json*' | sed 's/[0-9]*$//'"
	)
	g.step("a write of the state stalls")
	host, files := g.status().Host, g.run(checksums)
	g.run("echo lost >/root/unsynced; onboarding-agent cordon --holder before")
	// At two bytes a second, the agent's next sync does not return.
	g.run(`systemctl set-property --runtime onboarding-agent IOWriteBandwidthMax='` + qemu.Disk + ` 2'
		onboarding-agent cordon --holder during </dev/null >/dev/null 2>&1 &`)
	g.await(drafts + " | grep .")
	g.expect("sleep 2; "+drafts, "/var/lib/onboarding-agent/.cordons.json")
	g.CutPower()

	g.site.Check(g.PowerOn(g.t.Context()))
	g.step("it has booted again")
	g.run("test ! -s /root/unsynced")
	if after := g.run(checksums); after != files {
		g.t.Fatalf("before the power cut the files were\n%s\nand now they are\n%s", files, after)
	}
	g.expectFailure(g.outsider(guestPort), "it was in plaintext, during the boot")
	g.await("onboarding-agent wait --for sidecar --timeout 5m")
	g.expect("cat /var/lib/onboarding-agent/cordons.json; "+drafts, `{"format":1,"state":["before"]}`)
	g.run("onboarding-agent uncordon --holder before")
	g.awaitServing()
	g.awaitTraffic()
	// The token was good for one use, and the other registration is the peer's.
	if now, all := g.status().Host, g.site.Registrations(); now != host || len(all) != 2 {
		g.t.Errorf("the host was %s and is %s, among %d registrations", host, now, len(all))
	}
	g.step("it serves again")
}
