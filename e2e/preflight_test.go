package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"mesh.internal/onboarding/agent/preflight"
)

func TestLiveHostIsWarnedBeforeItJoins(t *testing.T) {
	b := newBootedMesh(t)
	host := b.boot("live", noCloud, "")
	host.write("/tmp/line", b.pastedLine())
	host.run(`mkdir /tmp/old; printf '#!/bin/sh\necho glibc 2.26' >/tmp/old/getconf; chmod +x /tmp/old/getconf`)
	if out := host.refuses("PATH=/tmp/old:$PATH bash /tmp/line", "glibc 2.26"); strings.Contains(out, "\n") {
		t.Errorf("the installer printed more than one line:\n%s", out)
	}
	host.run("test ! -e /usr/bin/onboarding-agent; dpkg -i /mnt/old/*.deb")

	host.write("/etc/systemd/system/squatter.socket", "[Socket]\nListenStream=15006\nListenStream=127.0.0.1:6379")
	host.write("/etc/systemd/system/squatter.service", "[Service]\nExecStart=/bin/true")
	host.run("systemctl start squatter.socket; nft 'table inet mine { chain in { type filter hook input priority 0; tcp dport 23 drop; }; }'")
	const state = "nft list ruleset; find /etc /var/lib -type f -printf '%p %s %T@\\n' | sort | sha256sum"
	before := host.run(state)
	host.refuses("onboarding-agent preflight", "the sidecar needs port 15006, which is held by [::]:15006 (systemd)")
	host.refuses("runuser -u nobody -- onboarding-agent preflight", "[::]:15006 (user root)")
	var report preflight.Report
	b.Check(json.Unmarshal([]byte(host.run("onboarding-agent preflight --json || true")), &report))
	if warnings := fmt.Sprint(report.Warnings); report.Ready || report.Facts.Systemd == "" || report.Facts.Glibc == "" ||
		!strings.Contains(warnings, "127.0.0.1:6379") || !strings.Contains(warnings, "table mine") {
		t.Errorf("got %+v", report)
	}
	host.expect(state, before)

	// This group captures nothing, so the held port does no harm.
	if out := host.run("onboarding-agent join " + b.plane.Token("client")); !strings.Contains(out, "port 15006") || !strings.Contains(out, "127.0.0.1:6379") {
		t.Errorf("join printed:\n%s", out)
	}
	host.run("systemctl stop squatter.socket; onboarding-agent preflight; runuser -u nobody -- onboarding-agent preflight")
}
