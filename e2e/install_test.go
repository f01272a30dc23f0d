package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"mesh.internal/onboarding/lab/cloudmock"
	"mesh.internal/onboarding/plane/install"
)

func TestUserDataByTokenOutlastsAPlaneOutage(t *testing.T) {
	b := newBootedMesh(t)
	userData := b.plane.Run("cloud-init", b.Namespace+"/server", "--token")
	b.plane.Balancer.Refuse()
	host := b.boot("by-token", noCloud, userData)
	host.await("cloud-init status | grep 'status: done'")
	host.run("cloud-init schema --config-file /var/lib/cloud/seed/nocloud/user-data")
	host.await("journalctl -u onboarding-install | grep curl:")
	host.run("test ! -e /usr/bin/onboarding-agent")

	b.plane.Balancer.Restore()
	host.await("systemctl is-active onboarding-agent")
	host.startApplication()
	b.dial(host)
	host.await("! systemctl is-enabled onboarding-install")
}

func TestUserDataByCloudIdentity(t *testing.T) {
	b := newBootedMesh(t)
	instance, hostSetting := b.launchEC2()
	userData := b.plane.Run("cloud-init", b.Namespace+"/server")
	if strings.Contains(userData, "join-token") {
		t.Errorf("user data for cloud identity holds a token:\n%s", userData)
	}
	host := b.boot("by-cloud", hostSetting, userData)
	host.await("cloud-init status | grep 'status: done'")
	host.run("cloud-init schema --config-file /var/lib/cloud/seed/nocloud/user-data")
	host.await("systemctl is-active onboarding-agent")
	host.startApplication()
	b.dial(host)
	if name := host.status().Host; !strings.Contains(name, instance.VM().ID) {
		t.Errorf("the host is registered as %q, not as its instance", name)
	}
	if _, err := b.plane.Try("cloud-init", b.Namespace+"/sever"); err == nil || !strings.Contains(err.Error(), "WorkloadGroup") {
		t.Errorf("user data for a group that does not exist: %v", err)
	}
}

// This is the flow of Tetrate's guides: config first, the CA in the system's store, then both packages.
func TestTetrateConfigAndTheDeb(t *testing.T) {
	b := newBootedMesh(t)
	_, hostSetting := b.launchEC2()
	host := b.boot("tetrate", hostSetting, "")
	host.write("/etc/onboarding-agent/onboarding.config.yaml", b.plane.Configured("server").OnboardingConfig)
	host.write("/usr/local/share/ca-certificates/plane.crt", b.plane.TrustBundle())
	config := host.run("cat /etc/onboarding-agent/agent.config.yaml")
	host.run(fmt.Sprintf(`update-ca-certificates; cd /root
		for package in onboarding-agent istio-sidecar; do
			url=https://%s/install/deb/$(dpkg --print-architecture)/$package.deb
			curl -fsS -O $url -O $url.sha256; sha256sum --check $package.deb.sha256
			dpkg -i $package.deb </dev/null
		done`, b.plane.Endpoint))
	host.expect("cat /etc/onboarding-agent/agent.config.yaml", config)
	// Installing enrolls nothing, even with a config in place.
	host.expect("systemctl is-active onboarding-agent || true; ls /var/lib/onboarding-agent 2>/dev/null || true", "inactive")

	host.run("systemctl start onboarding-agent")
	host.startApplication()
	b.dial(host)
	host.expect("ps -o user:20=,exe= -p "+host.mainPID("onboarding-sidecar")+" | xargs", "istio-proxy /usr/local/bin/pilot-agent")
	// Envoy reopens /dev/stdout for its access log, which a socket does not allow.
	host.run("test -p /proc/" + host.mainPID("onboarding-sidecar") + "/fd/1")
	host.await("journalctl -u onboarding-sidecar | grep -i 'workload certificate'")
	host.run("systemd-analyze verify --man=no onboarding-agent.service onboarding-sidecar.service onboarding-app@echo.service onboarding-withdraw@echo.service")
	manual, err := os.ReadFile("../docs/systemd.md")
	b.Check(err)
	for _, unit := range []string{"onboarding-agent.service", "onboarding-sidecar.service"} {
		score := host.run("systemd-analyze security --threshold=30 " + unit + " >/tmp/score; grep Overall /tmp/score | grep -Eo '[0-9]\\.[0-9]'")
		if !strings.Contains(string(manual), "| `"+unit+"` | "+score+" |") {
			t.Errorf("docs/systemd.md does not give %s the score %s", unit, score)
		}
	}
	host.run("zcat /usr/share/man/man8/onboarding-agent.8.gz | grep -q '^.SS.*join'; bash -n /usr/share/bash-completion/completions/onboarding-agent")
	host.run("cd /usr/share/onboarding-agent && test -s docs/live-host.md && test -s docs/troubleshooting.md")
}

func TestRPMInstallsFromUserDataUpgradesAndErases(t *testing.T) {
	b := newBootedMesh(t)
	// Without this tool the host passes for an rpm system.
	host := b.boot("rpm", noCloud, b.plane.Run("cloud-init", b.Namespace+"/server", "--token"), "usr/bin/dpkg-query")
	host.await("cloud-init status | grep 'status: done'")
	host.await("systemctl is-active onboarding-agent")
	host.startApplication()
	b.dial(host)
	host.expect("rpm -q --qf '%{VERSION}' onboarding-agent", "1.0.0~rc1")
	line := b.pastedLine()
	host.run(line)

	agent, sidecar := host.mainPID("onboarding-agent"), host.mainPID("onboarding-sidecar")
	host.run("rpm --upgrade /mnt/new/*.rpm; rpm --verify onboarding-agent")
	host.awaitNewAgent(agent)
	host.run(line)
	host.expect("rpm -q --qf '%{VERSION}' onboarding-agent", "1.0.0")
	host.expect("systemctl is-enabled onboarding-agent; systemctl show --value -p MainPID onboarding-sidecar", "enabled\n"+sidecar)

	host.run("rpm --erase onboarding-agent")
	host.expectStopped()
	host.run("test ! -e /usr/bin/onboarding-agent; test -e /var/lib/onboarding-agent/identity.json")

	host.run("rm -r /etc/onboarding-agent /var/lib/onboarding-agent; rpm --install /mnt/new/*.rpm")
	host.run("grep -q 'kind: AgentConfiguration' /etc/onboarding-agent/agent.config.yaml")
}

// joinBy runs a script that returns when the host serves, which takes the application too.
func (h *bootedHost) joinBy(script string) string {
	h.mesh.t.Helper()
	var out string
	done := make(chan error, 1)
	go func() {
		var err error
		out, err = h.try(script)
		done <- err
	}()
	h.mesh.Eventually("the agent to start", func() error {
		if len(done) > 0 {
			return nil
		}
		_, err := h.try("systemctl is-active onboarding-agent")
		return err
	})
	if len(done) == 0 {
		h.startApplication()
	}
	h.mesh.Check(<-done)
	return out
}

func TestPastedLineJoinsOnceAndLeaveUndoesIt(t *testing.T) {
	b := newBootedMesh(t)
	host := b.boot("pasted", noCloud, "")
	var tunnels atomic.Int32
	proxy := b.serve(connectProxy(b.plane.Endpoint, &tunnels))
	host.run("useradd operator1; echo 'operator1 ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/operator1")
	host.write("/tmp/line", b.pastedLine())
	// From here on the host can reach the plane only through the proxy.
	_, port, _ := net.SplitHostPort(b.plane.Endpoint)
	host.run("nft add table ip lab; nft 'add chain ip lab out { type filter hook output priority 0; }'; nft add rule ip lab out tcp dport " + port + " drop")
	paste := `https_proxy=` + proxy + ` no_proxy='a"b\c$d` + "`e`" + `' runuser -u operator1 -- bash /tmp/line`

	if out := host.joinBy(paste); !strings.Contains(out, "erving") || tunnels.Load() == 0 {
		t.Errorf("after %d connections through the proxy, the line printed:\n%s", tunnels.Load(), out)
	}
	host.expect(`tr '\0' '\n' </proc/`+host.mainPID("onboarding-agent")+`/environ | grep -i ^no_proxy`, `no_proxy=a"b\c$d`+"`e`")
	host.expect("stat -c %a /etc/onboarding-agent/proxy.env /var/lib/onboarding-agent/identity.json", "600\n600")

	const state = "sha256sum /var/lib/onboarding-agent/identity.json; systemctl show -p MainPID onboarding-agent onboarding-sidecar"
	before := host.run(state)
	for _, again := range []string{paste, "echo " + b.plane.Token("server") + " | onboarding-agent join", "onboarding-agent join"} {
		if out := host.run(again); !strings.Contains(out, "already") {
			t.Errorf("`%.60s` on a joined host printed:\n%s", again, out)
		}
	}
	host.refuses("onboarding-agent join "+b.plane.Token("client"), "onboarding-agent leave")
	host.refuses("onboarding-agent join oajt1_cutshort", "cut short")
	host.refuses("runuser -u nobody -- onboarding-agent join", "root")
	host.expect(state, before)

	host.run("systemctl stop echo; onboarding-agent leave")
	host.expectStopped()
	host.expect("find /var/lib/onboarding-agent /etc/onboarding-agent -type f", "/etc/onboarding-agent/agent.config.yaml")
	host.run("onboarding-agent leave; nft delete table ip lab")
	b.Eventually("the registration to go", func() error {
		if left := b.Registrations(); len(left) > 0 {
			return fmt.Errorf("%s is left", left[0].Name)
		}
		return nil
	})

	// The line's token has had its one use.
	host.refuses("bash /tmp/line", "token")
	host.run("onboarding-agent join " + b.plane.Token("client"))
	if group := host.status().Group; group != b.Namespace+"/client" {
		t.Errorf("after leaving, the host joined %q", group)
	}
}

// connectProxy is an HTTP proxy that leads only to target.
func connectProxy(target string, tunnels *atomic.Int32) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || r.Host != target {
			http.Error(w, "forbidden", http.StatusForbidden)
			return
		}
		server, err := net.Dial("tcp", target)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer server.Close()
		client, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer client.Close()
		tunnels.Add(1)
		fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(server, buffered)
			server.Close()
		}()
		_, _ = io.Copy(client, server)
	}
}

func TestInstallScriptRefusesAndChangesNothing(t *testing.T) {
	b := newBootedMesh(t)
	host := b.boot("refusing", noCloud, "")
	host.write("/tmp/ca.pem", b.plane.TrustBundle())
	host.run("curl -fsS --cacert /tmp/ca.pem -o /tmp/install.sh https://" + b.plane.Endpoint + "/install/install.sh")

	packages := install.NewHandler(install.Options{PackageDir: filepath.Join(b.share, "old")})
	altering := b.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := httptest.NewRecorder()
		packages.ServeHTTP(answer, r)
		_, _ = w.Write(bytes.Replace(answer.Body.Bytes(), []byte("debian-binary"), []byte("debian-binarY"), 1))
	}))
	host.run(fmt.Sprintf("sed 's|^url=.*|url=%s/install|' /tmp/install.sh >/tmp/altered.sh", altering))
	host.write("/tmp/impostor.sh", install.Script(b.plane.Endpoint, []byte(cloudmock.PEM(otherCertificate(t)))))

	const state = "find /etc /usr/bin /usr/lib/systemd /var/lib/dpkg /tmp -type f -printf '%p %s %T@\\n' | sort | sha256sum"
	before := host.run(state)
	for script, want := range map[string]string{
		"sh /tmp/altered.sh":                                                    "does not match its checksum",
		"sh /tmp/impostor.sh":                                                   "certificate",
		"setarch linux32 sh /tmp/install.sh":                                    "no package for the architecture",
		"runuser -u nobody -- sh /tmp/install.sh":                               "needs root",
		"sh /tmp/install.sh /no/such/token":                                     "token file",
		"unshare --mount sh -c 'mount -t tmpfs tmpfs /run; sh /tmp/install.sh'": "does not run systemd",
	} {
		if out := host.refuses(script, want); strings.Contains(out, "\n") {
			t.Errorf("`%s` printed more than one line:\n%s", script, out)
		}
		host.expect(state, before)
	}

	// With no config the agent is ready at once, and waits.
	host.run("sh /tmp/install.sh")
	host.await("systemctl is-active onboarding-agent")
	agent := host.mainPID("onboarding-agent")
	host.run("sh /tmp/install.sh")
	host.await("systemctl show -p StatusText onboarding-agent | grep -i config")
	host.run("test ! -e /var/lib/onboarding-agent/boot.json")
	host.write("/etc/onboarding-agent/join-token", b.plane.Token("client"))
	host.run("onboarding-agent wait --timeout 3m")
	host.expect("systemctl show --value -p MainPID onboarding-agent", agent)
}

func otherCertificate(t *testing.T) []byte {
	t.Helper()
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	return server.Certificate().Raw
}
