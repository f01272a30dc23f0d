package host

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/relay"
)

// The two forms do not mix on one host: a sidecar on the host's own address would take its neighbours' policies for its own.
var (
	ErrJoinedWhole = errors.New("this host has joined as a whole, so it cannot have several workloads; to move it, run `onboarding-agent leave` first")
	ErrHasSeveral  = errors.New("this host has several workloads, so it cannot join as a whole; remove " + config.DefaultJoinTokenFile +
		" and the workloadGroup of the OnboardingConfiguration, or run `onboarding-agent leave` first")
)

// workloadList is the workloads that have files and those that are stored, or why that is not known.
type workloadList struct {
	declared               []config.Declared
	stored                 []string
	declaredErr, storedErr error
}

// loadSeveral reads a host that has several workloads. What is wrong with one of them stops no other.
func loadSeveral(dir state.Dir, sources config.Sources, list workloadList) Setup {
	var s Setup
	var identityErr, configErr error
	s.Identity, identityErr = dir.Identity()
	s.Settings, configErr = config.LoadShared(sources)
	if configErr == nil {
		configErr = checkAccounts(s.Settings)
	}
	declared := map[string]config.Declared{}
	for _, d := range list.declared {
		if onboardingv1.CheckWorkloadName(d.Name) != nil {
			s.ignored = d.Err
		} else {
			declared[d.Name] = d
		}
	}
	if token, _ := config.LoadToken(sources); token != nil || s.Settings.Onboarding.Group != (config.Group{}) {
		s.ignored = ErrHasSeveral
	}
	names := slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(list.stored, maps.Keys(declared)))))
	if len(names) == 0 || len(list.stored) == 0 && errors.Is(s.ignored, ErrHasSeveral) {
		configErr = cmp.Or(configErr, s.ignored)
	}
	s.blockFor(errors.Join(identityErr, list.storedErr), cmp.Or(configErr, list.declaredErr))
	for _, name := range names {
		s.Workloads = append(s.Workloads, s.loadStored(dir, name))
		if enrollment := s.Workloads[len(s.Workloads)-1].Identity.Enrollment; enrollment != nil {
			s.neighbour = enrollment
		}
	}
	var accepted []*Setup
	for _, w := range inOrderOfClaim(s.Workloads, declared) {
		d, found := declared[w.Name]
		w.neighbour = s.neighbour
		if list.declaredErr != nil {
			d, found = config.Declared{Err: list.declaredErr}, true
		}
		w.declare(s.Settings, d, found, accepted)
		if w.Blocked == nil || w.stored != nil {
			accepted = append(accepted, w)
		}
		w.Settings.Agent.DNS.HostsFile = relay.Dir(dir.Of(w.Name)).HostsFile()
	}
	return s
}

func (s Setup) loadStored(dir state.Dir, name string) Setup {
	w := Setup{Name: name, Identity: state.Identity{Key: s.Identity.Key, Instance: s.Identity.Instance}, Blocked: s.Blocked}
	var err error
	w.stored, err = dir.Workload(name)
	if w.stored != nil {
		w.Identity.Enrollment = w.stored.Enrollment
	}
	w.blockFor(errors.Join(err, w.loadBoot(dir.Of(name))), nil)
	return w
}

// inOrderOfClaim orders workloads so that a clash is held against the file that made it: first those whose files have not
// changed, then those that have, then those that now want something of another's, and last the new ones.
func inOrderOfClaim(workloads []Setup, declared map[string]config.Declared) (ordered []*Setup) {
	for i := range workloads {
		ordered = append(ordered, &workloads[i])
	}
	rank := func(w *Setup) int {
		d, found := declared[w.Name]
		switch {
		case w.stored == nil:
			return 3
		case !found || d.Err != nil || d.Settings.Equal(w.stored.Settings):
			return 0
		case slices.ContainsFunc(workloads, func(other Setup) bool {
			return other.Name != w.Name && other.stored != nil && d.Settings.CheckBeside(other.stored.Settings) != nil
		}):
			return 2
		}
		return 1
	}
	slices.SortStableFunc(ordered, func(a, b *Setup) int { return rank(a) - rank(b) })
	return ordered
}

// declare gives a workload the settings of its file. If those are wrong or gone, it keeps the ones that it has stored.
func (s *Setup) declare(shared config.Config, d config.Declared, found bool, others []*Setup) {
	err := d.Err
	if found && err == nil {
		if err = s.configure(shared, d.Settings, d.Token); err == nil {
			err = s.checkBeside(d.Settings, others)
		}
	}
	settings := &d.Settings
	if s.stored != nil && (!found || err != nil) {
		problem := err
		settings, err = &s.stored.Settings, s.configure(shared, s.stored.Settings, d.Token)
		if problem != nil {
			s.ignored = fmt.Errorf("the workload's old settings stay in use: %w", problem)
		}
	}
	if found {
		s.declared = settings
	}
	if s.Blocked == nil {
		s.blockFor(nil, err)
	}
}

func (s *Setup) configure(shared config.Config, settings config.WorkloadConfig, token *onboardingv1.JoinToken) (err error) {
	s.Settings, err = shared.For(settings, token)
	if errors.Is(err, config.ErrUnconfigured) {
		group := cmp.Or(s.Settings.Onboarding.Group, cmp.Or(s.Identity.Enrollment, &state.Enrollment{}).Group)
		switch plane := cmp.Or(s.Identity.Enrollment, s.neighbour); {
		case group == config.Group{}:
			return fmt.Errorf("the workload names no group; give a join token to `join`, or put it in %s.token beside the workload's file; to join by the host's cloud identity, give --group or set workloadGroup", s.Name)
		case plane != nil:
			err = s.Settings.Onboarding.Resume(plane.Endpoint, group)
		default:
			return fmt.Errorf("nothing names the plane; set onboardingEndpoint.host in %s, or give the workload a join token", config.DefaultOnboardingFile)
		}
	}
	if err == nil {
		s.keepGroup()
	}
	return err
}

// checkBeside says why a workload cannot be on one host with some others.
func (s *Setup) checkBeside(settings config.WorkloadConfig, others []*Setup) error {
	if len(others) >= onboardingv1.MaxWorkloads {
		return fmt.Errorf("the host already has %d workloads, which is the limit; use another host", onboardingv1.MaxWorkloads)
	}
	own := s.Settings.Onboarding
	for _, other := range others {
		switch theirs := other.Settings.Onboarding; {
		case theirs.Group == own.Group:
			return fmt.Errorf("another workload is in group %s already; give each a group of its own, or list both units in one workload", own.Group)
		case theirs.Endpoint.Host != "" && theirs.Endpoint.Address() != own.Endpoint.Address():
			return fmt.Errorf("the workload would join the plane at %s, and the host's others use %s; a host has one plane, so use a token of that one",
				own.Endpoint.Address(), theirs.Endpoint.Address())
		}
		if err := settings.CheckBeside(other.settings()); err != nil {
			return err
		}
	}
	return nil
}

// settings returns those that a workload runs with.
func (s Setup) settings() config.WorkloadConfig {
	switch {
	case s.declared != nil:
		return *s.declared
	case s.stored != nil:
		return s.stored.Settings
	}
	return config.WorkloadConfig{}
}

// CheckDeclared says why the host could not have a workload with some settings, in place of any that it has of that name.
func (s Setup) CheckDeclared(sources config.Sources, d config.Declared) error {
	if len(s.Workloads) == 0 && (s.Identity.Enrollment != nil || s.boot.Active != nil) {
		return ErrJoinedWhole
	}
	shared, err := config.LoadShared(sources)
	if token, _ := config.LoadToken(sources); err == nil && (token != nil || shared.Onboarding.Group != config.Group{}) {
		err = errors.New("the host is set up to join as a whole; delete " + config.DefaultJoinTokenFile + " if it is there, and in " + config.DefaultOnboardingFile + " remove its workloadGroup")
	}
	w := Setup{Name: d.Name, neighbour: s.neighbour}
	var others []*Setup
	for i, other := range s.Workloads {
		if other.Name == d.Name {
			w.Identity = other.Identity
		} else if other.Blocked == nil || other.stored != nil {
			others = append(others, &s.Workloads[i])
		}
	}
	if err == nil {
		err = w.configure(shared, d.Settings, d.Token)
	}
	return cmp.Or(err, w.ignored, w.checkBeside(d.Settings, others))
}
