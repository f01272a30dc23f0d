// Package sidecar is the agent's lowest level: one running proxy, with its
// files, its process and its readiness. It decides nothing. Its workload says
// when to start and stop it, and reads its state.
package sidecar

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/agent/task"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/account"
	"mesh.internal/onboarding/sidecar/bootfiles"
	"mesh.internal/onboarding/sidecar/configdump"
	"mesh.internal/onboarding/sidecar/handover"
	"mesh.internal/onboarding/sidecar/logfile"
	"mesh.internal/onboarding/sidecar/netns"
	"mesh.internal/onboarding/sidecar/output"
	"mesh.internal/onboarding/sidecar/runner"
)

const (
	filesTask     = "files"
	killTask      = "kill"
	logsTask      = "logs"
	policyTask    = "policy"
	processTask   = "process"
	readinessTask = "readiness"
)

// Slot is a directory and a runner, which one sidecar after another may use.
// They share its tasks, so that the work of one has ended before the next begins.
type Slot struct {
	// Dir is the state directory, and Number says which of its slots this is.
	Dir      string
	Number   uint8
	Handover *handover.Host
	Account  account.Account
	Network  netns.Namespace
	Runner   runner.Runner
	Tasks    *task.Set
}

// State is what is known of a sidecar.
type State struct {
	// Prepared says that the boot files are in place, and Certified that a good certificate is among them.
	Prepared, Certified bool
	Process             runner.Process
	Crashes             int
	// Readiness is nil until the present process has been looked at.
	Readiness *bootfiles.Readiness
	WasReady  bool
	// Inbound is what Envoy last had. It outlasts a crash.
	Inbound *configdump.Inbound
	// LastExit is nil unless a process has ended unasked, or was stuck.
	LastExit *control.Exit

	FilesErr, LogErr error

	// Closed says that it takes no connections, Idle that it has none, and Ended that it has no process and will get none.
	Closed, Idle, Ended bool
	// Connections means nothing until Counted is set.
	Connections int
	Counted     bool
	// CloseWarning says what was at risk when its listeners closed.
	CloseWarning error
	// Policy is the digest of its inbound policy, while that is watched.
	Policy string
}

// Sidecar is one proxy from its first start to its stop, with any crashes between.
type Sidecar struct {
	slot Slot
	// number tells it from the others that have had the slot.
	number  int
	adopted bool
	started bool
	// suppliedRoots stands for the roots that are on disk.
	suppliedRoots string
	// killedFor is the problem for which the agent has ended the process.
	killedFor string
	state     State
}

// New returns a sidecar that has yet to start, or with adopted one that an earlier agent started.
func New(slot Slot, number int, adopted bool) *Sidecar {
	return &Sidecar{slot: slot, number: number, adopted: adopted}
}

// State returns what is known now.
func (s *Sidecar) State() State { return s.state }

// Adopted reports whether an earlier agent started the sidecar.
func (s *Sidecar) Adopted() bool { return s.adopted }

func (s *Sidecar) files(deployment *state.Deployment) bootfiles.Files {
	return bootfiles.New(s.slot.Dir, deployment.Placed(), s.slot.Account).InNetwork(s.slot.Network).InSlot(s.slot.Number)
}

// Supply keeps the boot files current, with the roots of another boot config, which may be newer.
func (s *Sidecar) Supply(deployment *state.Deployment, trust *onboardingv1.BootConfig, token string) {
	files := s.files(deployment)
	config := &onboardingv1.BootConfig{
		Sidecar: deployment.Sidecar(), Injection: deployment.Injection(), MeshRoots: trust.GetMeshRoots(), RevocationList: trust.GetRevocationList(),
	}
	inPlace, roots := s.state.Prepared || s.adopted, fmt.Sprintf("%x", sha256.Sum256(config.GetMeshRoots()))
	s.slot.Tasks.Keep(filesTask, fmt.Sprint(s.number, roots, token, sha256.Sum256(config.GetRevocationList())), func(ctx context.Context, post task.Post) {
		task.Retry(ctx, 5*time.Second, func() (err error) {
			if !inPlace {
				err = files.Prepare(config)
			}
			if err == nil {
				err = files.Supply(config, token)
			}
			if err != nil {
				err = fmt.Errorf("cannot write the sidecar's files: %w", err)
			}
			_, certificateErr := files.Certificate(config)
			post(func() {
				s.state.FilesErr, s.state.Certified = err, certificateErr == nil
				if err == nil {
					s.state.Prepared, s.suppliedRoots = true, roots
				}
				if !s.started {
					s.state.Process.Failure = err
				}
			})
			return err
		})
	})
}

// KeepLogs keeps the log files within their size.
func (s *Sidecar) KeepLogs(deployment *state.Deployment) {
	outputs := []string{deployment.Local.Stdout, deployment.Local.Stderr}
	if !logfile.Named(outputs[0]) && !logfile.Named(outputs[1]) {
		s.slot.Tasks.End(logsTask)
		return
	}
	s.slot.Tasks.Keep(logsTask, fmt.Sprintf("%d %q", s.number, outputs), func(ctx context.Context, post task.Post) {
		logfile.Keep(ctx, outputs, func(err error) { post(func() { s.state.LogErr = err }) })
	})
}

// Watch follows the readiness of the process, while there is one. beside says that another sidecar is the one in use.
func (s *Sidecar) Watch(deployment *state.Deployment, beside bool) {
	process, now := s.state.Process, &s.state
	if process.PID == 0 {
		s.slot.Tasks.End(readinessTask)
		return
	}
	files, outputs := s.files(deployment), runner.Launch{Stdout: deployment.Local.Stdout, Stderr: deployment.Local.Stderr}
	watched := bootfiles.Watched{
		Config: deployment.Config.BootConfig, Started: process.Started, Beside: beside, WasReady: now.Readiness != nil && now.Readiness.Ready,
		Output: func(ctx context.Context) output.Lines { return s.slot.Runner.Output(ctx, outputs, process.Started) },
	}
	// New roots count only once they are on disk, which is how a retired root is told from a foreign one.
	s.slot.Tasks.Keep(readinessTask, fmt.Sprint(s.number, process.PID, s.suppliedRoots), func(ctx context.Context, post task.Post) {
		files.Watch(ctx, watched, func(readiness bootfiles.Readiness) {
			post(func() {
				now.Readiness, now.WasReady = &readiness, now.WasReady || readiness.Ready
				// An Envoy that is still starting has no listeners, which says nothing of the path.
				if readiness.Inbound != nil && (readiness.Ready || readiness.Rejected != "") {
					now.Inbound = readiness.Inbound
				}
			})
		})
	})
}

// Rest ends all work on a slot that has no sidecar to run, except for a stop that is still being tried.
func (s *Sidecar) Rest() { s.slot.Tasks.End(logsTask, readinessTask, filesTask, killTask, policyTask) }
