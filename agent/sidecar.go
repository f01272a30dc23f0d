package agent

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"time"

	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/sidecar/bootfiles"
	"mesh.internal/onboarding/sidecar/logfile"
	"mesh.internal/onboarding/sidecar/runner"
	"mesh.internal/onboarding/sidecar/tunnel"
	"mesh.internal/onboarding/sidecar/versions"
)

const (
	processTask = "process"
	filesTask   = "files"
)

// sidecarState is what the session knows of the sidecar, beyond the machine's facts.
type sidecarState struct {
	store    *versions.Store
	binaries map[string]versions.Sidecar

	// adopted says that this run was started by an earlier session.
	adopted bool
	// prepared says that the boot files are in place, and certified that a good certificate is among them.
	prepared, certified bool
	// supplied stands for the roots that are on disk.
	supplied string
	launched bool
	// tunnelTried is set once the tunnel's port is open, or known not to be.
	tunnelTried bool
	crashes     int

	filesErr, tunnelErr, logErr, stopErr error
}

func (s *sidecarState) restart() {
	s.adopted, s.prepared, s.certified, s.launched, s.filesErr = false, false, false, false, nil
}

func (s *session) tendSidecar() {
	active, phase := s.boot.Active, s.machine.Phase
	if s.Blocked != nil || active == nil || s.out() {
		s.tasks.end("tunnel", "logs", "readiness", filesTask)
		s.sidecar.tunnelTried, s.sidecar.tunnelErr = false, nil
	} else {
		s.tendTunnel(active)
	}
	switch {
	case phase == lifecycle.Draining:
		s.tasks.end("readiness", filesTask)
		s.drain()
	case s.Blocked == nil && active != nil && !s.out():
		files := bootfiles.New(string(s.Dir), active.Local, s.account)
		s.tendFiles(files, active)
		s.tendProcess(files, active)
		s.tendReadiness(files, active)
	}
}

func (s *session) tendTunnel(active *state.Deployment) {
	sc, client, revision := &s.sidecar, s.plane.client, active.Sidecar().GetRevision()
	if active.Sidecar().GetIstiodAddress() != "" || client == nil {
		s.tasks.end("tunnel")
		sc.tunnelTried, sc.tunnelErr = client != nil, nil
		return
	}
	address := tunnel.Address(active.Local.StatusPort)
	s.tasks.keep("tunnel", fmt.Sprintf("%s %s %p", address, revision, client), func(ctx context.Context, post post) {
		carry := func(ctx context.Context, conn net.Conn, opened func()) error {
			return client.Tunnel(ctx, revision, conn, opened)
		}
		tunnel.Serve(ctx, address, carry, func(err error) { post(func() { sc.tunnelTried, sc.tunnelErr = true, err }) })
	})
}

func (s *session) tendFiles(files bootfiles.Files, active *state.Deployment) {
	sc, config, token := &s.sidecar, active.Config.BootConfig, s.boot.Tokens[active.Sidecar().GetServiceAccount()].Value
	inPlace, roots := sc.prepared || sc.adopted, fmt.Sprintf("%x", sha256.Sum256(config.GetMeshRoots()))
	s.tasks.keep(filesTask, fmt.Sprint(s.machine.Run, roots, token), func(ctx context.Context, post post) {
		retry(ctx, 5*time.Second, func() (err error) {
			if !inPlace {
				err = files.Prepare(config)
			}
			if err == nil {
				err = files.Supply(config, token)
			}
			_, certificateErr := files.Certificate(config)
			post(func() {
				if sc.filesErr, sc.certified = err, certificateErr == nil; err == nil {
					sc.prepared, sc.supplied = true, roots
				}
				if !sc.launched {
					s.facts.Run.Process.Failure = wrap("cannot write the sidecar's files", err)
				}
			})
			return err
		})
	})
	if !logfile.Named(active.Local.Stdout) && !logfile.Named(active.Local.Stderr) {
		s.tasks.end("logs")
		return
	}
	s.tasks.keep("logs", active.Local.Stdout+"\x00"+active.Local.Stderr, func(ctx context.Context, post post) {
		logfile.Keep(ctx, []string{active.Local.Stdout, active.Local.Stderr}, func(err error) { post(func() { sc.logErr = err }) })
	})
}

// hasCredential reports whether istiod would answer the sidecar. One that starts too soon backs off for long.
func (s *session) hasCredential() bool {
	account := s.boot.Active.Sidecar().GetServiceAccount()
	return s.sidecar.certified || s.plane.freshTokens[account] || s.boot.Tokens[account].ExpiresAt.After(time.Now())
}

func (s *session) tendProcess(files bootfiles.Files, active *state.Deployment) {
	sc, digest := &s.sidecar, active.Sidecar().GetPackage().GetSha256()
	binary, have := sc.binaries[digest]
	mayStart := sc.prepared && sc.tunnelTried && s.host.inService && s.hasCredential() && s.machine.Phase == lifecycle.Running
	if !have || !sc.adopted && !sc.launched && !mayStart {
		return
	}
	sc.launched = true
	s.tasks.keep(processTask, fmt.Sprint(s.machine.Run, binary), func(ctx context.Context, post post) {
		observe := func(process runner.Process) {
			_, err := os.Stat(binary.PilotAgent)
			post(func() {
				if s.observe(process); process.PID == 0 && errors.Is(err, fs.ErrNotExist) {
					delete(sc.binaries, digest)
				}
			})
		}
		retry(ctx, 30*time.Second, func() error {
			launch, err := files.Launch(active.Sidecar(), binary)
			if err == nil {
				err = s.runner.Supervise(ctx, launch, observe)
			}
			if err != nil {
				observe(runner.Process{Failure: err})
			}
			return err
		})
	})
}

func (s *session) observe(process runner.Process) {
	run := &s.facts.Run
	if process.Failure != nil || run.Process.PID != 0 && run.Process.PID != process.PID {
		run.Crashes++
		s.sidecar.crashes++
	}
	if run.Process.PID != process.PID {
		run.Readiness = nil
	}
	run.Process = process
}

func (s *session) tendReadiness(files bootfiles.Files, active *state.Deployment) {
	run := &s.facts.Run
	if run.Process.PID == 0 {
		s.tasks.end("readiness")
		return
	}
	process, wasReady := run.Process, run.Ready()
	// New roots count only once they are on disk, which is how a retired root is told from a foreign one.
	s.tasks.keep("readiness", fmt.Sprint(s.machine.Run, process.PID, s.sidecar.supplied), func(ctx context.Context, post post) {
		files.Watch(ctx, active.Config.BootConfig, process.Started, wasReady, func(now bootfiles.Readiness) {
			post(func() { run.Readiness, run.WasReady = &now, run.WasReady || now.Ready })
		})
	})
}

// drain stops the sidecar, and erases the certificate of a host that is barred.
func (s *session) drain() {
	barred := s.plane.barred != ""
	s.tasks.keep(processTask, fmt.Sprint("stop", s.machine.Run, barred), func(ctx context.Context, post post) {
		retry(ctx, 5*time.Second, func() error {
			err := s.runner.Stop(ctx)
			if err == nil && barred {
				err = bootfiles.Erase(string(s.Dir))
			}
			// Only an exit can go on without the sidecar's having stopped.
			post(func() {
				s.sidecar.stopErr, s.facts.Stopped = err, s.machine.Phase == lifecycle.Draining && (err == nil || s.exit() != "")
			})
			return err
		})
	})
}

func wrap(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", what, err)
}
