package lifecycle

import (
	"google.golang.org/protobuf/proto"

	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// applyLive takes over all that needs no restart of the sidecar.
func (m *Machine) applyLive(f Facts) {
	active := m.Sidecars.Active
	if active == nil || f.Roots == nil && f.Offer == nil && m.Sidecars.Waiting == nil {
		return
	}
	config := proto.CloneOf(active.Config.BootConfig)
	if f.Roots != nil {
		config.MeshRoots, config.RevocationList = f.Roots, f.RevocationList
	}
	if offer := f.Offer; offer != nil {
		config.PropagationDelay, config.ShortNames, config.DrainLimit = offer.GetPropagationDelay(), offer.GetShortNames(), offer.GetDrainLimit()
		config.Forwards = offer.GetForwards()
		// A sidecar that was started with DNS capture needs its names until it stops.
		config.DnsCapture = offer.GetDnsCapture() || m.Start && config.GetDnsCapture()
		if offer.GetSidecar().GetMode() == active.Sidecar().GetMode() {
			config.Capture = offer.GetCapture()
		}
		// A new generation may ask for just what the host runs.
		if generation := offer.GetSidecar().GetGeneration(); generation != active.Sidecar().GetGeneration() && m.Sidecars.Trial == nil {
			renamed := m.offered(f)
			renamed.Generation = active.Sidecar().GetGeneration()
			if proto.Equal(renamed, active.Sidecar()) && proto.Equal(offer.GetInjection(), active.Injection()) {
				config.Sidecar.Generation = generation
			}
		}
		// An undo can lead back to a sidecar that is just what the generation asks for.
		if rejected := m.Sidecars.Rejected; rejected != offer.GetSidecar().GetGeneration() || rejected == config.GetSidecar().GetGeneration() {
			m.Sidecars.Rejected, m.Sidecars.Problem = "", ""
		}
	}
	m.followProbe(f, config)
	m.followInjection(f.Offer, config)
	if !proto.Equal(config, active.Config.BootConfig) {
		m.Sidecars.Active = &state.Deployment{Config: state.Config{BootConfig: config}, Version: active.Version, Local: active.Local, Place: active.Place}
	}
}

// offered returns the settings on offer, with the host's own package unless it needs another.
func (m *Machine) offered(f Facts) *onboardingv1.Sidecar {
	sidecar, active := proto.CloneOf(f.Offer.GetSidecar()), m.Sidecars.Active
	if active == nil {
		return sidecar
	}
	// An earlier agent may have taken this generation without knowing the field, and its upgrade must change nothing.
	if sidecar.GetGeneration() == active.Sidecar().GetGeneration() {
		sidecar.Defaults = active.Sidecar().GetDefaults()
	}
	own, _ := f.binary(active.Sidecar().GetPackage())
	suffices := sidecar.GetGeneration() == active.Sidecar().GetGeneration() || sidecar.GetPackage().GetVersion() == active.Version
	if sidecar.GetPackage() == nil || suffices && own.Problem == "" {
		sidecar.Package = active.Sidecar().GetPackage()
	}
	return sidecar
}

// Wanted returns the package of the sidecar on offer, which is nil for an installed one, and whether to get it.
func (m *Machine) Wanted(f Facts) (*onboardingv1.Package, bool) {
	if f.Offer == nil || f.Offer.GetSidecar().GetGeneration() == m.Sidecars.Rejected && m.Sidecars.Rejected != "" {
		return nil, false
	}
	return m.offered(f).GetPackage(), true
}

// candidate returns the offer as this host would run it, once it can.
func (m *Machine) candidate(f Facts) *state.Deployment {
	pkg, wanted := m.Wanted(f)
	binary, ready := f.binary(pkg)
	if !wanted || !ready || f.Local == nil {
		return nil
	}
	config := proto.CloneOf(f.Offer)
	config.Sidecar = m.offered(f)
	if f.Roots != nil {
		config.MeshRoots, config.RevocationList = f.Roots, f.RevocationList
	}
	return &state.Deployment{Config: state.Config{BootConfig: config}, Version: binary.Version, Local: *f.Local}
}

func (m *Machine) staged(f Facts) string {
	active, trial := m.Sidecars.Active, m.Sidecars.Trial
	// A trial of a generation that the group has left behind need not run to its end.
	busy := trial != nil && (trial.OwnChange != "" || m.trial.failure != "")
	if active == nil || busy || f.DiskProblem != "" || f.Offer.GetSidecar().GetGeneration() == active.Sidecar().GetGeneration() {
		return ""
	}
	return m.candidate(f).Sidecar().GetGeneration()
}

// Problem says why the host has not moved to the generation on offer.
func (m *Machine) Problem(f Facts) string {
	if pkg, wanted := m.Wanted(f); wanted {
		binary, _ := f.binary(pkg)
		return binary.Problem
	}
	return m.Sidecars.Problem
}

// change returns what the host would have after a restart of its sidecar, or nil if it needs none.
func (m *Machine) change(f Facts) *state.Sidecars {
	next := m.Sidecars
	switch {
	case next.Active == nil:
		return nil
	case m.trial.failure != "":
		return m.undo()
	case m.hasCallers && (!f.Connected || f.DiskProblem != ""):
		return nil
	}
	if staged := m.staged(f); staged != "" && staged == f.Permit.GetGeneration() && !f.Permit.GetOthersServe() {
		started := &state.Sidecars{Active: m.candidate(f), Previous: next.Active, Trial: m.newTrial(f)}
		if next.Trial != nil {
			started.Previous, started.Trial.NeedsProbe = next.Previous, started.Trial.NeedsProbe || next.Trial.NeedsProbe
		}
		return started
	}
	return m.ownChange(f)
}
