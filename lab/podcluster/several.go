package podcluster

import (
	"context"
	"fmt"
	"strings"

	"mesh.internal/onboarding/lab/booted"
	"mesh.internal/onboarding/sidecar/netns"
)

// AddApplication gives a host an enabled unit with the application of one of a mesh's groups, and returns the workload that it is to
// become under the unit's name. Its host ports are the application's, plus an offset. Its scripts run as root in its network namespace.
func (w *Workload) AddApplication(name string, m *Mesh, group string, offset int) *Workload {
	w.mesh.t.Helper()
	w.Run(fmt.Sprintf("ln -sf %s/app /usr/local/bin/; cat >/etc/systemd/system/%s.service <<'END'\n%s[Install]\nWantedBy=multi-user.target\nEND\nsystemctl --quiet enable %[2]s",
		booted.Shared, name, applicationUnit(group)))
	added := &Workload{Name: group, Address: w.Address, Workload: name, HostPorts: map[int]int{}, mesh: m}
	for _, port := range declaredPorts() {
		added.HostPorts[port] = port + offset
	}
	added.onHost = func(ctx context.Context, script string) (string, error) {
		return w.onHost(ctx, fmt.Sprintf("exec nsenter --net=%s sh -ec '%s'", netns.Of(name), strings.ReplaceAll(script, "'", `'\''`)))
	}
	return added
}

// MovedPorts returns a text for each port that has another number on the host. format takes the port's name and that number.
func (w *Workload) MovedPorts(format string) string {
	var text strings.Builder
	for name, port := range declaredPorts() {
		if w.HostPorts[port] != port {
			fmt.Fprintf(&text, format, name, w.HostPorts[port])
		}
	}
	return text.String()
}

// Reboot reboots a booted host. Its network namespace outlasts that, so a unit first undoes what a real kernel would forget.
func (w *Workload) Reboot() {
	w.mesh.t.Helper()
	w.Run(`printf '[Unit]\nDefaultDependencies=no\nBefore=sysinit.target\n[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=nft flush ruleset\nExecStart=sysctl net.ipv4.conf.eth0.forwarding=0\n' >/usr/lib/systemd/system/new-kernel.service
		ln -sf ../new-kernel.service /usr/lib/systemd/system/sysinit.target.wants/`)
	w.mesh.Check(w.booted.Reboot(w.mesh.t.Context()))
}
