package host

import (
	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/identity"
	"mesh.internal/onboarding/sidecar/account"
	"mesh.internal/onboarding/sidecar/capture"
)

func (h *Host) openIdentity() error {
	plugins, err := account.Lookup(account.Plugin)
	if err != nil {
		return err
	}
	settings := identityConfig(h.setup.Settings.Agent)
	settings.Dial, settings.PluginAccount, settings.Log = capture.Dialer().DialContext, plugins.Credential(), h.options.Log
	settings.NeedsPublicAddress = h.setup.Settings.Onboarding.Settings.ConnectedOver.AddressType() == onboardingv1.Address_TYPE_INTERNET &&
		!h.options.Address.IsValid()
	if h.machine.source, err = identity.New(settings); err == nil && h.identity.Key == nil {
		h.identity = state.NewIdentity()
	}
	return err
}

// byToken reports whether a join token vouches for the member, or has done.
func (m *member) byToken() bool {
	if m.enrollment != nil {
		return m.enrollment.Token != ""
	}
	return m.setup.Settings.Token != nil
}

// byToken reports whether nothing on the host needs its cloud's proof.
func (h *Host) byToken() bool {
	return !h.anyMember(func(m *member) bool { return !m.byToken() && m.setup.Settings.Onboarding.Group != config.Group{} })
}

// identityConfig is the part of an identity's configuration that comes from the
// agent's file. The caller adds the plugins' account, the dialer and the log.
func identityConfig(agent config.Agent) identity.Config {
	connection := agent.Settings.Connection
	c := identity.Config{
		PluginTimeout:    connection.Timeout.Duration,
		PluginBackoff:    connection.RetryPolicy.ExponentialBackoff.InitialInterval.Duration,
		PluginMaxBackoff: connection.RetryPolicy.ExponentialBackoff.MaxInterval.Duration,
		IgnoreNotices:    agent.Host.Notices == config.NoticesIgnore,
		ApproveEvents:    agent.Host.Notices == config.NoticesApprove,
	}
	switch host := agent.Host; {
	case host.AWS != nil:
		c.Kind, c.Endpoint = identity.KindAWS, host.AWS.Endpoint
		c.WarmPool = host.AWS.WarmPool
	case host.GCP != nil:
		c.Kind, c.Endpoint = identity.KindGCP, host.GCP.Endpoint
	case host.Azure != nil:
		c.Kind, c.Endpoint = identity.KindAzure, host.Azure.Endpoint
	case host.None != nil:
		c.Kind = identity.KindNone
	case host.Custom != nil:
		c.Kind, c.Audience, c.HostInfo = identity.KindCustom, host.Custom.Audience, identityPlugin(host.Custom.HostInfo.Plugin)
		for _, credential := range host.Custom.Credentials {
			c.Credentials = append(c.Credentials, identity.Credential{File: credential.File, Plugin: identityPlugin(credential.Plugin)})
		}
	}
	return c
}

func identityPlugin(configured *config.Plugin) *identity.Plugin {
	if configured == nil {
		return nil
	}
	plugin := &identity.Plugin{Name: configured.Name, Path: configured.Path, Args: configured.Args}
	for _, variable := range configured.Env {
		plugin.Env = append(plugin.Env, variable.Name+"="+string(variable.Value))
	}
	return plugin
}
