package host

import (
	"context"
	"fmt"
	"net"
	"strings"

	"mesh.internal/onboarding/agent/task"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/hostsfile"
	"mesh.internal/onboarding/sidecar/netns"
)

const namesTask = "names"

// namesState is what is known of the mesh's names in the hosts file.
type namesState struct {
	// wanted is the file that should hold them, and file the one that may. Either is empty for none.
	wanted, file   string
	err, removeErr error
	warnings       []string
	// awaited holds from the start of a sidecar until its names are written, or known to be missing.
	awaited bool
}

// planNames takes out names that are no longer wanted, and notes where names are about to be put.
func (m *member) planNames() {
	n, mode, dns := &m.names, m.workload.Config().GetSidecar().GetMode(), m.setup.Settings.Agent.DNS
	switch {
	case m.workload.Stopped():
		n.wanted = ""
	case m.setup.Blocked != nil || mode == onboardingv1.Mode_MODE_UNSPECIFIED:
		return
	case dns.Enabled && mode != onboardingv1.Mode_MODE_PROXYLESS:
		n.wanted = dns.HostsFile
	default:
		n.wanted = ""
	}
	n.removeErr = nil
	if n.file != "" && n.file != n.wanted {
		m.tasks.Await(namesTask)
		n.removeErr, n.err, n.warnings = hostsfile.Remove(n.file), nil, nil
		if n.removeErr == nil {
			n.file = ""
		}
	}
	if n.file == "" {
		n.file = n.wanted
	}
}

func (m *member) keepNames() {
	n, active := &m.names, m.workload.Boot().Active
	if n.wanted == "" || n.wanted != n.file || !m.workload.WasReady() {
		m.tasks.End(namesTask)
		n.awaited = n.wanted != "" && n.wanted == n.file
		return
	}
	options := hostsfile.Options{
		Path: n.file, StatusPort: active.Placed().StatusPort, Explicit: active.Sidecar().GetMode() == onboardingv1.Mode_MODE_EXPLICIT,
		ClusterDomain: active.Sidecar().GetClusterDomain(), ExtraDomains: m.setup.Settings.Agent.DNS.ExtraDomains,
		AdminPort: active.Placed().AdminPort, ShortNames: active.Config.GetShortNames(),
		Protective: m.workload.Protective(), Allocated: m.workload.CapturesDNS(), Spared: m.ownNames(), UID: m.account.UID, Network: netns.Of(m.setup.Name),
	}
	m.tasks.Keep(namesTask, fmt.Sprint(options), func(ctx context.Context, post task.Post) {
		hostsfile.Keep(ctx, options, func(warnings []string, err error) {
			post(func() { n.warnings, n.err, n.awaited = warnings, err, false })
		})
	})
}

// ownNames returns the names by which the agent and the sidecar reach the cluster. They must never depend on the sidecar.
func (m *member) ownNames() []string {
	istiod, _, _ := net.SplitHostPort(m.workload.Config().GetSidecar().GetIstiodAddress())
	names := []string{m.setup.Settings.Onboarding.Endpoint.Host, istiod, m.workload.Config().GetInjection().GetTunneledCa()}
	if proxy, _ := m.setup.Route().Proxy(); proxy != nil {
		names = append(names, proxy.Hostname())
	}
	for i, name := range names {
		names[i] = strings.ToLower(strings.TrimSuffix(name, "."))
	}
	return names
}
