package simulation

import (
	"errors"
	"time"

	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/sidecar/bootfiles"
	"mesh.internal/onboarding/sidecar/runner"
)

func (h *host) supervise(run *lifecycle.Run, sidecar *state.Deployment, start bool) {
	switch {
	case run.Process.PID == 0 && (!start || run.Crashes > 3):
	case run.Process.PID == 0:
		run.Process, run.Readiness, h.stale = runner.Process{PID: 1, Started: h.now}, &bootfiles.Readiness{Problem: "it is starting"}, true
	// Beside another sidecar, the host lasts until this one has taken over.
	case sidecar.Version == killsHost && run == &h.run:
		h.note(h.name, "is killed by its sidecar")
		h.watch.failedChange = h.group.changeOf(sidecar.Sidecar().GetGeneration())
		h.powerOff()
	case cannotStart(sidecar):
		run.Process, run.Readiness, run.Crashes, h.stale = runner.Process{Failure: errors.New("it exited")}, nil, run.Crashes+1, true
	case !run.Ready() && h.reachesIstiod(sidecar):
		run.Readiness, run.WasReady, h.stale = &bootfiles.Readiness{Ready: true}, true, true
	}
}

func (h *host) superviseDrains() {
	if h.machine == nil {
		return
	}
	for _, drain := range h.disk.Draining {
		slot := drain.Sidecar.Slot()
		if drain.Ending {
			h.draining[slot] = time.Time{}
		}
		now := lifecycle.Drain{Closed: true, Idle: !h.now.Before(h.draining[slot]), Ended: drain.Ending}
		h.facts.Drains[slot], h.stale = now, h.stale || now != h.facts.Drains[slot]
	}
}

// followSwap moves the model's processes to the parts that the machine has just given them.
func (h *host) followSwap(swaps int) {
	was, now := h.disk.Sidecars, h.machine.Sidecars
	if next := was.Next(); next != nil && (now.Swap == nil || h.machine.Swaps != swaps) {
		replaced, process := next, h.next.Process
		if now.Active.Slot() == next.Slot() {
			h.note(h.name, "swaps its sidecar")
			replaced, process = was.Active, h.run.Process
			h.next.Probe, h.next.NewProbe, h.next.WasPassing = h.run.Probe, h.run.NewProbe, h.run.WasPassing
			h.run = h.next
		}
		h.next, h.facts.Drains[replaced.Slot()] = (lifecycle.Run{}), (lifecycle.Drain{})
		if process.PID != 0 {
			h.draining[replaced.Slot()] = h.now.Add(time.Duration(len(h.log)%3) * 10 * time.Second)
		}
	}
	if next := now.Next(); h.machine.Swaps != swaps && (!h.draining[next.Slot()].IsZero() || next.Slot() == now.Active.Slot() || len(now.Running()) > 3) {
		h.fail("%s starts a sidecar in slot %d, and runs %v", h.name, next.Slot(), h.runningSlots())
	}
}

func (h *host) endSidecars() {
	h.run, h.next, h.draining = lifecycle.Run{}, lifecycle.Run{}, [bootfiles.Slots]time.Time{}
}

func (h *host) runningSlots() (slots []uint8) {
	for slot := range uint8(bootfiles.Slots) {
		active, next := h.run.Process.PID != 0 && h.active().Slot() == slot, h.next.Process.PID != 0 && h.disk.Next().Slot() == slot
		if active || next || !h.draining[slot].IsZero() {
			slots = append(slots, slot)
		}
	}
	return slots
}

func (h *host) room() lifecycle.Room {
	if h.cramped {
		return lifecycle.Room{Problem: "it has too little memory"}
	}
	return lifecycle.Room{}
}
