package host

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/link"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/sidecar/capture"
)

// Setup is the configuration and the stored state with which a Host starts, or one of its several workloads.
type Setup struct {
	// Name is empty but for such a workload, and Workloads is empty for a whole host.
	Name      string
	Workloads []Setup
	Settings  config.Config
	Identity  state.Identity
	// Blocked, if set, is why the agent must leave the host as it is.
	Blocked *check.Result

	boot    state.Boot
	cordons []string
	// bootDamaged is mended by setting the file aside, since the plane can send all of it again.
	bootDamaged bool
	// ignored says why the configuration's group is not the one in use.
	ignored error
	// stored is nil for a workload that is new, and declared for one whose file has gone.
	stored   *state.Workload
	declared *config.WorkloadConfig
	// neighbour is the enrollment of another workload, which knows the plane.
	neighbour *state.Enrollment
}

// Load reads what a Host would start with. It changes nothing. A host keeps the form in which it has joined, whatever its files say.
func Load(dir state.Dir, sources config.Sources) Setup {
	whole := loadWhole(dir, sources)
	declared, declaredErr := config.LoadWorkloads(sources)
	stored, storedErr := dir.WorkloadNames()
	switch {
	case len(stored) > 0:
	case len(declared) == 0 && declaredErr == nil && storedErr == nil:
		return whole
	case whole.Identity.Enrollment != nil || whole.boot.Active != nil:
		whole.ignored = cmp.Or(whole.ignored, declaredErr, storedErr, ErrJoinedWhole)
		return whole
	}
	return loadSeveral(dir, sources, workloadList{declared, stored, declaredErr, storedErr})
}

func loadWhole(dir state.Dir, sources config.Sources) Setup {
	var s Setup
	var identityErr, configErr error
	s.Identity, identityErr = dir.Identity()
	s.Settings, configErr = s.Identity.Config(sources)
	if configErr == nil {
		s.keepGroup()
		configErr = checkAccounts(s.Settings)
	}
	s.blockFor(errors.Join(identityErr, s.loadBoot(dir)), configErr)
	return s
}

func (s *Setup) loadBoot(dir state.Dir) error {
	var bootErr, cordonsErr error
	s.boot, bootErr = dir.Boot()
	s.cordons, cordonsErr = dir.Cordons()
	s.bootDamaged = errors.Is(bootErr, state.ErrDamaged)
	if s.bootDamaged {
		bootErr = nil
	}
	return errors.Join(bootErr, cordonsErr)
}

// keepGroup leaves an enrolled host in the group that it has joined.
func (s *Setup) keepGroup() {
	if enrollment, onboarding := s.Identity.Enrollment, &s.Settings.Onboarding; enrollment != nil && onboarding.Group != enrollment.Group {
		s.ignored = fmt.Errorf("the configuration names group %s, but the host has joined %s and stays there; to move it, run `onboarding-agent leave%s` first",
			onboarding.Group, enrollment.Group, control.Flag(s.Name))
		onboarding.Group, s.Settings.Token = enrollment.Group, nil
	}
}

// checkAccounts is here because only this host can say whether the accounts that its settings name exist.
func checkAccounts(settings config.Config) error {
	_, err := capture.NewRules(nil, capture.Host{Settings: settings.Agent.Capture.Rules()})
	return err
}

func (s *Setup) blockFor(err, configErr error) {
	switch {
	case errors.Is(err, state.ErrNewer):
		s.block(check.Host, err, "install that agent again; the file has been left as it is")
	case errors.Is(err, state.ErrDamaged):
		s.block(check.Host, err, "restore it, or move it away; without identity.json the host must join afresh")
	case err != nil:
		s.block(check.Host, err, "check the state directory's permissions and its disk")
	case configErr != nil:
		s.block(check.Config, configErr, "")
	}
}

func (s *Setup) block(name check.Name, err error, fix string) {
	s.Blocked = &check.Result{Name: name, State: check.Broken, Message: err.Error(), Fix: fix}
}

// sameCredentials reports whether two setups would prove and trust the same.
func (s Setup) sameCredentials(other Setup) bool {
	return proto.Equal(s.Settings.Token, other.Settings.Token) && slices.EqualFunc(s.Settings.RootCerts, other.Settings.RootCerts, (*x509.Certificate).Equal)
}

// Route is the way from this host to its plane.
func (s Setup) Route() link.Route {
	return link.Route{Endpoint: s.Settings.Onboarding.Endpoint, Dialer: capture.Dialer()}
}

// Trust is what the plane's certificate must chain to, given an enrollment that may be nil.
func (s Setup) Trust(enrollment *state.Enrollment) link.Trust {
	if s.Settings.Token == nil {
		enrollment = cmp.Or(enrollment, s.neighbour)
	}
	return link.NewTrust(s.Settings, enrollment)
}

// Of returns the setup of a workload, or for "" this one.
func (s Setup) Of(workload string) (Setup, bool) {
	if at := slices.IndexFunc(s.Workloads, func(w Setup) bool { return w.Name == workload }); at >= 0 {
		return s.Workloads[at], true
	}
	return s, workload == ""
}
