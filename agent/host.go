package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/identity"
	"mesh.internal/onboarding/identity/address"
	"mesh.internal/onboarding/sidecar/account"
	"mesh.internal/onboarding/sidecar/bootfiles"
	"mesh.internal/onboarding/sidecar/capture"
)

// describeInterval catches changes that netlink does not show, such as a new public address.
const describeInterval = 5 * time.Minute

// hostState is what the session knows of the machine it runs on.
type hostState struct {
	source *identity.Source
	// own are the interfaces' addresses, once listed is set.
	own     []netip.Addr
	listed  bool
	listErr error
	// described is the last that the cloud or a plugin said.
	described   *identity.Host
	describeErr error
	// inService is set once the cloud has no objection, and notice while it is about to stop the host.
	inService bool
	notice    string
	// addresses are the last good ones.
	addresses []*onboardingv1.Address
}

func (s *session) openHost() error {
	plugins, err := account.Lookup(account.Plugin)
	if err != nil {
		return err
	}
	settings := identityConfig(s.Settings.Agent)
	settings.Dial, settings.PluginAccount, settings.Log = capture.Dialer().DialContext, plugins.Credential(), s.Log
	if s.host.source, err = identity.New(settings); err == nil && s.Identity.Key == nil {
		s.Identity = state.NewIdentity()
	}
	return err
}

// byToken reports whether a join token vouches for the host, or has done.
func (s *session) byToken() bool {
	if enrolment := s.Identity.Enrolment; enrolment != nil {
		return enrolment.Token != ""
	}
	return s.Settings.Token != nil
}

func (s *session) tendHost() {
	h := &s.host
	if s.Blocked != nil {
		return
	}
	interfaces := s.Settings.Agent.Host.Interfaces()
	s.tasks.keep("addresses", "", func(ctx context.Context, post post) {
		retry(ctx, time.Minute, func() error {
			err := address.Watch(ctx, address.Filter{Include: interfaces.Include, Exclude: interfaces.Exclude}, func(own []netip.Addr) {
				post(func() { h.own, h.listed, h.listErr = own, true, nil; s.chooseAddresses() })
			})
			post(func() { h.listed, h.listErr = true, err; s.chooseAddresses() })
			return err
		})
	})
	if source := h.source; h.listed {
		s.tasks.keep("describe", fmt.Sprint(h.own), func(ctx context.Context, post post) {
			for ok := true; ok; ok = sleep(ctx, describeInterval) {
				retry(ctx, 30*time.Second, func() error {
					described, err := source.Describe(ctx)
					post(func() { s.takeDescription(described, err) })
					return err
				})
			}
		})
	}
	source, serving := h.source, s.sidecar.adopted
	s.tasks.keep("notices", "", func(ctx context.Context, post post) {
		if !serving {
			// A metadata service that does not answer must not keep the host out.
			_ = source.AwaitService(ctx)
		}
		for ctx.Err() == nil {
			post(func() { h.inService, h.notice = true, "" })
			if notice, err := source.AwaitTermination(ctx); err == nil {
				post(func() { h.notice = notice })
				retry(ctx, 5*time.Second, func() error { return source.AwaitService(ctx) })
			}
		}
	})
}

func (s *session) takeDescription(described identity.Host, err error) {
	h := &s.host
	if h.describeErr = err; err == nil {
		h.described = &described
	} else if h.described == nil && s.byToken() && s.Settings.Agent.Host.Auto != nil && s.knowsItsAddress() {
		// Nobody asked for this cloud, and the host does not need it.
		h.described = &identity.Host{}
	}
	if instance := described.InstanceID; instance != "" && !s.byToken() && instance != s.Identity.Instance {
		if s.Identity.Instance != "" {
			s.Log.Warn("this disk comes from another instance; making a key of its own", "was", s.Identity.Instance)
			s.Identity.Key = state.NewIdentity().Key
		}
		s.Identity.Instance = instance
	}
	s.chooseAddresses()
}

// knowsItsAddress reports whether the host would keep the address that it has without its cloud's word.
func (s *session) knowsItsAddress() bool {
	active := s.boot.Active
	return active == nil || s.Address.IsValid() || slices.ContainsFunc(s.host.own, func(own netip.Addr) bool { return own.String() == active.Sidecar().GetAddress() })
}

func (s *session) chooseAddresses() {
	h := &s.host
	if h.described == nil {
		return
	}
	found := h.described.Addresses
	if len(found) == 0 {
		found = address.Typed(h.own)
	}
	if s.Address.IsValid() {
		given := &onboardingv1.Address{Ip: s.Address.String(), Type: s.Settings.Onboarding.Settings.ConnectedOver.AddressType()}
		found = slices.DeleteFunc(slices.Clone(found), func(a *onboardingv1.Address) bool { return a.GetType() == given.GetType() })
		found = append([]*onboardingv1.Address{given}, found...)
	}
	// An interface that is down for a moment changes nothing.
	if len(found) > 0 {
		h.addresses = found[:min(len(found), 32)]
	}
}

// addressProblem says why the host has no address to register.
func (h *hostState) addressProblem() error {
	if h.described == nil || h.addresses != nil {
		return nil
	}
	return errors.Join(address.ErrNone, h.listErr)
}

// local returns the host's own settings for its sidecar, once its addresses are known.
func (s *session) local() *bootfiles.Local {
	if s.host.addresses == nil {
		return nil
	}
	sidecar := s.Settings.Agent.Sidecar
	local := &bootfiles.Local{
		StatusPort: sidecar.StatusPort, AdminPort: sidecar.AdminPort, ApplicationGroup: sidecar.ApplicationGroup,
		Stdout: sidecar.Stdout.Filename, Stderr: sidecar.Stderr.Filename,
	}
	first := func(reach onboardingv1.Address_Type) string {
		if at := slices.IndexFunc(s.host.addresses, func(a *onboardingv1.Address) bool { return a.GetType() == reach }); at >= 0 {
			return s.host.addresses[at].GetIp()
		}
		return ""
	}
	if over := s.Settings.Onboarding.Settings.ConnectedOver.AddressType(); over == onboardingv1.Address_TYPE_INTERNET &&
		!slices.ContainsFunc(s.host.own, func(own netip.Addr) bool { return own.String() == first(over) }) {
		local.Address = first(onboardingv1.Address_TYPE_VPC)
	}
	return local
}
