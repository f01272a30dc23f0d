package workload

import (
	"slices"

	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/sidecar"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/agent/task"
	"mesh.internal/onboarding/sidecar/handover"
)

// slot is one of the places for a sidecar, with the tunnels of the one that has it.
type slot struct {
	sidecar.Slot
	sidecar          *sidecar.Sidecar
	tunnel, caTunnel tunnelState
}

func (w *Workload) openSlots(loop *task.Loop, running []uint8) {
	dir, account := string(w.options.Dir), w.options.Account
	handovers := handover.New(dir, account.UID, w.network)
	for i := range uint8(len(w.slots)) {
		w.slots[i].Slot = sidecar.Slot{Dir: dir, Number: i, Account: account, Network: w.network,
			Runner: w.options.Runners[i], Handover: handovers, Tasks: loop.NewSet()}
		w.renew(&w.slots[i], slices.Contains(running, i))
	}
	w.sidecar = w.activeSlot().sidecar
}

// renew gives a slot to a new sidecar.
func (w *Workload) renew(s *slot, adopted bool) {
	if s.sidecar != nil {
		s.sidecar.Rest()
	}
	w.numbered++
	s.sidecar = sidecar.New(s.Slot, w.numbered, adopted)
}

func (w *Workload) activeSlot() *slot { return &w.slots[w.machine.Sidecars.Active.Slot()] }

// keepSlot does for a slot's sidecar what its part in the workload calls for.
func (w *Workload) keepSlot(s *slot) {
	active, next := w.boot.Active, w.boot.Next()
	drain := slices.IndexFunc(w.boot.Draining, func(d state.Drain) bool { return d.Sidecar.Slot() == s.Number })
	ending := drain >= 0 && w.boot.Draining[drain].Ending
	wanted := !w.options.Blocked && active != nil && !w.Stopped() && !w.noNetwork()
	switch stopping := w.machine.Phase == lifecycle.Draining; {
	case stopping && s == w.activeSlot():
		if !wanted {
			s.closeTunnels()
			s.sidecar.Rest()
		}
		s.sidecar.Stop(active, w.host.Link.Barred, lifecycle.DrainBy(w.host.KilledAt), func(err error) {
			// Only an exit can go on without the sidecar's having stopped.
			w.stopErr, w.stopped = err, w.machine.Phase == lifecycle.Draining && (err == nil || w.host.Exit != "")
		})
	case stopping, ending && w.host.Link.Barred:
		s.closeTunnels()
		s.sidecar.End()
	case ending:
		s.closeTunnels()
		s.sidecar.Quit(w.boot.Draining[drain].Sidecar)
	case wanted && s == w.activeSlot():
		w.keepRunning(s, active, w.machine.Start)
		s.sidecar.KeepLogs(active)
		if pid := w.machine.Kill; pid != 0 {
			s.sidecar.Kill(pid)
		}
		if len(w.boot.Draining) == 0 || !w.facts().Run.Ready() {
			active = nil
		}
		s.sidecar.WatchPolicy(active)
	case wanted && next != nil && next.Slot() == s.Number:
		w.keepRunning(s, next, s.sidecar.Adopted() || s.sidecar.State().Prepared && s.tunnelsTried())
	case wanted && drain >= 0:
		w.keepDraining(s, w.boot.Draining[drain])
	default:
		s.closeTunnels()
		s.sidecar.Rest()
	}
}

func (w *Workload) supply(s *slot, deployment *state.Deployment) {
	w.keepTunnels(s, deployment)
	s.sidecar.Supply(deployment, w.Config(), w.boot.Tokens[deployment.Sidecar().GetServiceAccount()].Value)
}

func (w *Workload) keepRunning(s *slot, deployment *state.Deployment, start bool) {
	w.supply(s, deployment)
	digest, beside := deployment.Sidecar().GetPackage().GetSha256(), deployment != w.boot.Active
	if binary := w.host.Binaries[digest]; start && binary.OnDisk {
		program := sidecar.Program{Binary: binary.Sidecar, Allocate: w.allocates(deployment.Config.BootConfig), Beside: beside}
		// A sidecar that was given up may have been the last to start the unit.
		program.Renew = w.machine.Swaps
		if w.boot.Swap != nil {
			program.Renew--
		}
		s.sidecar.Run(deployment, program, func() { w.options.BinaryLost(digest) })
	}
	s.sidecar.Watch(deployment, beside)
}

// keepDraining keeps the tunnel and the files too, since open connections still need endpoints and certificates.
func (w *Workload) keepDraining(s *slot, drain state.Drain) {
	w.supply(s, drain.Sidecar)
	s.sidecar.Drain(drain.Sidecar, drain.Closed, w.privatePorts())
	s.sidecar.WatchPolicy(drain.Sidecar)
	if now := s.sidecar.State(); now.Closed {
		w.swap.closeWarning = now.CloseWarning
	}
}

// othersEnded reports whether a stop has ended the sidecars beside the active one.
func (w *Workload) othersEnded() bool {
	return !slices.ContainsFunc(w.slots[:], func(s slot) bool { return s.sidecar != w.sidecar && !s.sidecar.State().Ended })
}

// privatePorts returns the status and admin ports: those that users know, and those of each sidecar.
func (w *Workload) privatePorts() []uint16 {
	settings := w.options.Settings.Sidecar
	ports := []uint16{settings.StatusPort, settings.AdminPort}
	for _, deployment := range w.boot.Running() {
		ports = append(ports, deployment.Placed().StatusPort, deployment.Placed().AdminPort)
	}
	return slices.Compact(slices.Sorted(slices.Values(ports)))
}
