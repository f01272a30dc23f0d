package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"mesh.internal/onboarding/backoff"
)

// HoldCommand is the agent's command that runs HoldSidecars.
const HoldCommand = "hold-sidecars"

func inThisUnit(matches func(pid int, args []string) bool) finder {
	return finder{uid: uint32(os.Geteuid()), matches: matches} //nolint:gosec // Ids are 32 bits.
}

// AddSidecar is the unit's reload. It starts the sidecar that the agent has asked for beside those that run.
// systemd ends a unit with its main process, so HoldSidecars becomes that, and any sidecar may end alone.
func (u Unit) AddSidecar() error {
	launch, err := readLaunch(u.besideFile())
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New("a reload of this unit is for the agent's use; to replace the sidecar with no gap, run `onboarding-agent restart`")
	} else if err != nil {
		return err
	}
	if same, err := inThisUnit(func(pid int, args []string) bool { return args[0] == launch.Name && u.sidecarOfUnit(pid, args) }).find(); same.PID != 0 || err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	holder := &exec.Cmd{Path: self, Args: []string{self, HoldCommand, u.Workload}, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	// The pipe closes when this process ends, which tells the holder to begin.
	begin, err := holder.StdinPipe()
	if err != nil {
		return err
	}
	defer begin.Close()
	if err := errors.Join(enter(launch), holder.Start()); err != nil {
		return err
	}
	if err := makeMainProcess(holder.Process.Pid); err != nil {
		return err
	}
	sidecar := &exec.Cmd{
		Path: launch.Path, Args: append([]string{launch.Name}, launch.Args...), Env: launch.Env,
		Stdout: os.Stdout, Stderr: os.Stderr, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := sidecar.Start(); err != nil {
		return fmt.Errorf("cannot run %s: %w", launch.Path, err)
	}
	return nil
}

// HoldSidecars is the unit's main process while it has several sidecars. When one is
// left, that becomes the main process again. When ctx ends, it stops them all. It also ends, so that systemd
// restarts the unit, if the sidecar in use has died and no agent starts another.
func (u Unit) HoldSidecars(ctx context.Context) error {
	_, _ = io.Copy(io.Discard, os.Stdin)
	earlier, _ := strconv.Atoi(os.Getenv("MAINPID"))
	if inThisUnit(func(_ int, args []string) bool { return args[1] == HoldCommand }).is(earlier) {
		_ = syscall.Kill(earlier, syscall.SIGKILL)
	}
	sidecars := inThisUnit(u.sidecarOfUnit)
	pids, err := sidecars.all()
	seen := time.Now()
	for range backoff.Every(ctx, 2*unitPoll) {
		if err != nil || len(pids) == 0 || ctx.Err() != nil {
			break
		}
		pids = slices.DeleteFunc(pids, func(pid int) bool {
			gone := !sidecars.is(pid)
			if gone {
				killGroup(pid)
			}
			return gone
		})
		if slices.ContainsFunc(pids, u.inUse) {
			seen = time.Now()
			if len(pids) == 1 {
				break
			}
		} else if time.Since(seen) > unitMaxBackoff+15*time.Second {
			return errors.New("the sidecar in use has ended, and the agent has not started it again")
		}
	}
	if ctx.Err() != nil {
		for _, pid := range pids {
			_ = syscall.Kill(pid, syscall.SIGTERM)
		}
		for _, pid := range pids {
			sidecars.awaitExit(context.WithoutCancel(ctx), pid, unitPoll)
		}
		return nil
	}
	if err != nil || len(pids) == 0 {
		return err
	}
	// systemd refuses this if a later holder has taken over.
	err = makeMainProcess(pids[0])
	backoff.Sleep(ctx, lastWords)
	return err
}

// inUse reports whether a sidecar is the one that the launch file names. An earlier release gave that of the first slot no name.
func (u Unit) inUse(pid int) bool {
	launch, _ := readLaunch(u.launchFile())
	name := argsOf(pid)[0]
	return name == launch.Name || !strings.Contains(name+launch.Name, "/"+SlotPrefix)
}

func makeMainProcess(pid int) error {
	if sent, err := daemon.SdNotify(false, fmt.Sprint("MAINPID=", pid)); !sent {
		return errors.Join(errors.New("cannot tell systemd of the unit's main process; the unit needs NotifyAccess=exec"), err)
	}
	return nil
}
