package agent

import (
	"context"
	"errors"
	"fmt"

	"mesh.internal/onboarding/agent/lifecycle"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/capture"
	"mesh.internal/onboarding/sidecar/hostsfile"
)

// networkState is what the session knows of the firewall rules and the hosts file.
type networkState struct {
	// capturing and namesFile say what is wanted.
	capturing bool
	namesFile string
	// outbound stays set across restarts of the sidecar, as the rules do.
	outbound bool

	warnings            []string
	namesErr, removeErr error
}

func (s *session) captureRules(config *onboardingv1.BootConfig) (capture.Rules, error) {
	sidecar := s.Settings.Agent.Sidecar
	return capture.NewRules(config.GetCapture(), capture.Host{
		ProxyUID: s.account.UID, ProxyPorts: []uint16{sidecar.StatusPort, sidecar.AdminPort}, Exclusions: capture.Exclusions(s.Settings.Agent.Capture),
	})
}

// planNetwork takes out what is no longer wanted, and notes in the state what is about to be put in.
func (s *session) planNetwork() {
	n, mode := &s.network, s.machine.Config(s.facts).GetSidecar().GetMode()
	switch {
	case s.out():
		n.capturing, n.namesFile = false, ""
	case s.Blocked != nil || mode == onboardingv1.Mode_MODE_UNSPECIFIED:
		return
	default:
		n.capturing, n.namesFile = mode == onboardingv1.Mode_MODE_TRANSPARENT, ""
		if dns := s.Settings.Agent.DNS; dns.Enabled && mode != onboardingv1.Mode_MODE_PROXYLESS {
			n.namesFile = dns.HostsFile
		}
	}
	var errs [2]error
	// With the state lost, nothing says whether an earlier agent made rules.
	if !n.capturing && (s.boot.Captured || s.bootDamaged) {
		s.tasks.await("capture")
		errs[0] = capture.Remove()
		s.boot.Captured, s.bootDamaged = errs[0] != nil, false
		n.outbound, n.warnings, s.facts.Capture = false, nil, nil
	}
	if s.boot.HostsFile != "" && s.boot.HostsFile != n.namesFile {
		s.tasks.await("names")
		if errs[1], n.namesErr = hostsfile.Remove(s.boot.HostsFile), nil; errs[1] == nil {
			s.boot.HostsFile = ""
		}
	}
	n.removeErr, s.boot.Captured = errors.Join(errs[:]...), s.boot.Captured || n.capturing
	if s.boot.HostsFile == "" {
		s.boot.HostsFile = n.namesFile
	}
}

func (s *session) tendNetwork() {
	n, config := &s.network, s.machine.Config(s.facts)
	if n.capturing && config != nil {
		n.outbound = n.outbound || s.facts.Run.Ready() && s.machine.Phase == lifecycle.Running
		outbound := n.outbound
		s.tasks.keep("capture", fmt.Sprint(config.GetCapture(), outbound), func(ctx context.Context, post post) {
			report := func(status capture.Status) {
				post(func() {
					s.facts.Capture, n.warnings = &lifecycle.Capture{Outbound: outbound, Problem: text(status.Err)}, status.Warnings
				})
			}
			rules, err := s.captureRules(config)
			if rules.Outbound = outbound; err != nil {
				report(capture.Status{Err: err})
				return
			}
			capture.Keep(ctx, rules, report)
		})
	}
	if n.namesFile == "" || n.namesFile != s.boot.HostsFile || !s.facts.Run.WasReady {
		s.tasks.end("names")
		return
	}
	options := hostsfile.Options{
		Path: n.namesFile, StatusPort: s.boot.Active.Local.StatusPort, Explicit: !n.capturing,
		ClusterDomain: config.GetSidecar().GetClusterDomain(), ExtraDomains: s.Settings.Agent.DNS.ExtraDomains,
	}
	s.tasks.keep("names", fmt.Sprint(options), func(ctx context.Context, post post) {
		hostsfile.Keep(ctx, options, func(err error) { post(func() { n.namesErr = err }) })
	})
}
