package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"

	"mesh.internal/onboarding/backoff"
	"mesh.internal/onboarding/sidecar/account"
	"mesh.internal/onboarding/sidecar/systemd"
)

const (
	unitPoll       = 100 * time.Millisecond
	unitMaxBackoff = 30 * time.Second
	// lastWords is how long the last lines of a sidecar take to reach the journal.
	lastWords = 200 * time.Millisecond
)

// Systemd runs the sidecar in its Unit. systemd restarts it
// even while the agent is away; when systemd gives up, the agent starts it again
// with backoff. The sidecars of all slots run in that one unit, so that its name,
// its journal and its drop-ins hold for each.
type Systemd struct {
	finder
	unit  Unit
	first bool
	// starting is shared by the slots, since they share the unit's files.
	starting *sync.Mutex
}

// NewSystemd returns a runner for each slot's directory, for an agent for which systemd.InAgentUnit is true.
func NewSystemd(unit Unit, slotDirs []string, sidecar account.Account) (runners []Runner) {
	var names []string
	for _, dir := range slotDirs {
		names = append(names, nameIn(dir))
	}
	starting := new(sync.Mutex)
	for slot, name := range names {
		// An earlier release gave its sidecar, which is that of the first slot, no name.
		matches := func(pid int, args []string) bool {
			return unit.sidecarOfUnit(pid, args) && max(slices.Index(names, args[0]), 0) == slot
		}
		runners = append(runners, Systemd{finder: finder{name: name, uid: sidecar.UID, matches: matches}, unit: unit, first: slot == 0, starting: starting})
	}
	return runners
}

// look returns the unit's state, with this slot's process.
func (s Systemd) look(ctx context.Context) (unitState, error) {
	unit, err := s.unit.readUnit(ctx)
	if err != nil {
		return unit, err
	}
	main := unit.process
	if args := argsOf(main.PID); main.PID != 0 && (len(args) < 2 || args[1] != "proxy" && args[1] != HoldCommand) {
		// The main process has yet to become the sidecar that the launch file names.
		unit.takesMore = false
		if s.launchedByUnit() {
			return unit, nil
		}
	}
	unit.process, err = s.find()
	return unit, err
}

func (s Systemd) launchedByUnit() bool {
	launch, _ := readLaunch(s.unit.launchFile())
	return launch.Name == s.name || launch.Name == "" && s.first
}

// Running implements Runner. A sidecar that systemd is about to restart in another slot than the first counts, so that it keeps that slot.
func (s Systemd) Running(ctx context.Context) (bool, error) {
	unit, err := s.look(ctx)
	return unit.process.PID != 0 || !s.first && unit.busy && !unit.takesMore && s.launchedByUnit(), err
}

// Supervise implements Runner.
func (s Systemd) Supervise(ctx context.Context, launch Launch, observe func(Process)) error {
	launch.Name = s.name
	if !launch.Beside {
		if err := s.makeMain(ctx, launch); err != nil {
			return err
		}
	}
	var starts int
	var last Process
	for exited := false; ctx.Err() == nil; {
		unit, err := s.look(ctx)
		if err != nil {
			// Not hearing from systemd says nothing about the sidecar.
			backoff.Sleep(ctx, time.Second)
			continue
		}
		if unit.process.PID != 0 {
			last, exited = unit.process, true
			observe(last)
			awaitReaped(ctx, last.PID)
			if ctx.Err() == nil {
				killGroup(last.PID)
			}
			if time.Since(last.Started) > unitMaxBackoff {
				starts = 0
			}
			continue
		}
		if exited {
			backoff.Sleep(ctx, lastWords)
			observe(Process{Failure: &Exit{Status: unit.lastExit, Output: s.Output(ctx, launch, last.Started)}})
			exited = false
		}
		if unit.busy && !unit.takesMore {
			backoff.Sleep(ctx, unitPoll)
			continue
		}
		if starts > 0 {
			backoff.Sleep(ctx, backoff.Delay(starts-1, time.Second, unitMaxBackoff))
		}
		starts, last = starts+1, Process{Started: time.Now()}
		// A sidecar can start and die between two looks.
		if exited, err = s.start(ctx, launch); err != nil && ctx.Err() == nil {
			observe(Process{Failure: err})
		}
	}
	return nil
}

// makeMain has the unit run this sidecar whenever it starts.
func (s Systemd) makeMain(ctx context.Context, launch Launch) error {
	s.starting.Lock()
	defer s.starting.Unlock()
	// An agent that was killed during a reload has left this.
	_ = os.Remove(s.unit.besideFile())
	return errors.Join(writeLaunch(s.unit.launchFile(), launch), s.unit.writeDropIn(ctx, launch))
}

// start starts the unit, or adds the sidecar to it. It does nothing if the unit has become busy.
func (s Systemd) start(ctx context.Context, launch Launch) (started bool, err error) {
	s.starting.Lock()
	defer s.starting.Unlock()
	unit, err := s.look(ctx)
	if err != nil || unit.process.PID != 0 || unit.busy && !unit.takesMore {
		return false, err
	}
	file := s.unit.launchFile()
	if unit.takesMore {
		file = s.unit.besideFile()
		defer os.Remove(s.unit.besideFile()) //nolint:errcheck // A reload starts no sidecar that runs already.
	}
	if err = errors.Join(writeLaunch(file, launch), s.unit.writeDropIn(ctx, launch)); err == nil {
		// A reload that was left to itself could add a sidecar after the agent has looked for one to end.
		err = s.unit.startUnit(context.WithoutCancel(ctx), unit.takesMore)
	}
	return err == nil, err
}

// Kill implements Runner.
func (s Systemd) Kill(ctx context.Context, pid int) error {
	unit, err := s.look(ctx)
	if err == nil && unit.process.PID == pid {
		killGroup(pid)
	}
	return err
}

// CheckRoom implements Runner.
func (s Systemd) CheckRoom(ctx context.Context, pid int) error {
	unit, err := s.unit.readUnit(ctx)
	switch {
	case err != nil:
		return err
	case !unit.reloads:
		return fmt.Errorf("%s has no ExecReload, by which a second sidecar starts; replace your copy of the unit with a drop-in", s.unit.name())
	}
	return cmp.Or(checkMemory(pid, availableMemory(), "the host"),
		checkMemory(pid, unit.memoryLimit-min(unit.memoryLimit, memoryOf(pid)), "the MemoryMax of "+s.unit.name()))
}

// Stop implements Runner. It stops the sidecars of all slots, and the unit has the timeout already.
func (s Systemd) Stop(ctx context.Context, _ time.Duration) error {
	err := systemd.Call(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		// The sidecar is ordered to stop after the agent, which may itself be stopping and waiting here.
		_, err := conn.StopUnitContext(ctx, s.unit.name(), "ignore-dependencies", nil)
		return err
	})
	for err == nil {
		var unit unitState
		if unit, err = s.unit.readUnit(ctx); err == nil && unit.process.PID == 0 && !unit.busy {
			if err = os.Remove(s.unit.launchFile()); err == nil || errors.Is(err, fs.ErrNotExist) {
				return nil
			}
		}
		backoff.Sleep(ctx, unitPoll)
	}
	return fmt.Errorf("cannot stop %s: %w", s.unit.name(), err)
}

// awaitReaped returns once systemd has collected the process, and so knows how it ended.
func awaitReaped(ctx context.Context, pid int) {
	process, err := os.FindProcess(pid)
	if err != nil {
		return
	}
	defer process.Release() //nolint:errcheck // It only closes a descriptor.
	for ctx.Err() == nil && !errors.Is(process.Signal(syscall.Signal(0)), os.ErrProcessDone) {
		backoff.Sleep(ctx, 2*unitPoll)
	}
	backoff.Sleep(ctx, unitPoll/10)
}
