package bootfiles

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/backoff"
	"mesh.internal/onboarding/sidecar/configdump"
	"mesh.internal/onboarding/sidecar/disk"
	"mesh.internal/onboarding/sidecar/output"
	"mesh.internal/onboarding/sidecar/sockets"
)

const (
	readyInterval = 5 * time.Second
	// readyFailures is how many checks in a row a ready sidecar may fail.
	readyFailures = 3
	// quietStart is how long a sidecar with no certificate or no configuration is asked nothing more, which leaves it the processor.
	quietStart = 2 * time.Second
	// slowStart is how long a new sidecar may take to answer at all.
	slowStart = time.Minute
	// clockStepAge is the age past which a step of the clock could explain a certificate that seems older than its sidecar.
	clockStepAge = 10 * time.Minute
)

// Readiness is whether a sidecar can carry traffic.
type Readiness struct {
	Ready bool
	// Problem says why not.
	Problem string
	// Stale says that only a restart can help: the certificate's root has been retired.
	Stale bool
	// Hung says that the sidecar has stopped answering.
	Hung bool
	// Rejected is Envoy's reason for rejecting configuration. It does not make a ready sidecar unready.
	Rejected string
	// Inbound is nil until Envoy has answered, and always without Envoy.
	Inbound *configdump.Inbound
	// Root and ExpiresAt describe the certificate.
	Root      string
	ExpiresAt time.Time
}

// Watched is a sidecar's process.
type Watched struct {
	Config  *onboardingv1.BootConfig
	Started time.Time
	// WasReady carries over the last word of an earlier watch of the process.
	WasReady bool
	// Beside says that it shares its ports with a sidecar that works, so that a fault must be found at once.
	Beside bool
	Output func(context.Context) output.Lines
}

// Watch reports each change in a sidecar's readiness, until ctx ends. It also keeps a proxyless application's files current.
func (f Files) Watch(ctx context.Context, sidecar Watched, report func(Readiness)) {
	w := watcher{Files: f, Watched: sidecar, everReady: sidecar.WasReady, envoy: configdump.Watcher{
		Admin:    configdump.NewAdmin(f.local.AdminPort, f.account.UID, f.network),
		Explicit: sidecar.Config.GetSidecar().GetMode() == onboardingv1.Mode_MODE_EXPLICIT, Output: sidecar.Output,
	}}
	w.status, w.health = f.port(f.local.StatusPort), f.port(w.healthPort())
	var last *Readiness
	for waiting := time.Now(); ; {
		now := w.look(ctx)
		if ctx.Err() != nil {
			return
		}
		// One missed answer must not withdraw a sidecar that a restarted agent has adopted.
		if undecided := last == nil && !now.Ready && w.silences > 0 && w.silences < readyFailures; !undecided {
			if last == nil || *last != now {
				report(now)
			}
			last, w.WasReady, w.everReady = &now, now.Ready, w.everReady || now.Ready
		}
		pause := min(max(time.Since(waiting)/32, 10*time.Millisecond), readyInterval/10)
		if now.Ready {
			waiting, pause = time.Now(), readyInterval
		}
		if !backoff.Sleep(ctx, pause) {
			return
		}
	}
}

func (f Files) port(number uint16) *sockets.Port {
	return &sockets.Port{Number: number, UID: f.account.UID, Network: f.network}
}

type watcher struct {
	Files
	Watched
	envoy configdump.Watcher
	// status is the port of pilot-agent, and health that of an Envoy worker.
	status, health *sockets.Port
	// diskFailed says that the disk has been unable to take a write at some time.
	everReady, diskFailed bool
	// failures counts the checks in a row that failed, and silences those that got no answer.
	failures, silences int
	// good is the last certificate that was of use. It is read again only when its file changes.
	good Certificate
}

func (w *watcher) proxyless() bool {
	return w.Config.GetSidecar().GetMode() == onboardingv1.Mode_MODE_PROXYLESS
}

func (w *watcher) look(ctx context.Context) Readiness {
	certificateErr := w.refresh()
	var err error
	if certificateErr == nil || time.Since(w.Started) > quietStart {
		err = w.ask(ctx)
	}
	w.silences++
	if !errors.As(err, new(silence)) {
		w.silences = 0
	}
	// A missed answer says nothing about a certificate that Envoy has shown before.
	if (err == nil || w.good.ExpiresAt.After(time.Now())) && certificateErr != nil && !w.proxyless() {
		certificateErr = w.fromEnvoy(ctx, certificateErr)
	}
	now := Readiness{
		Root: w.good.Root, ExpiresAt: w.good.ExpiresAt, Stale: errors.Is(certificateErr, errRetiredRoot), Inbound: w.envoy.Inbound,
		Hung: w.silences >= readyFailures && (w.everReady || time.Since(w.Started) > slowStart),
	}
	w.failures++
	if err == nil {
		w.failures = 0
	} else if w.WasReady && w.failures < readyFailures {
		err = nil
	}
	if certificateErr != nil && !now.Hung {
		err = certificateErr
	} else {
		now.Rejected = w.envoy.Rejected
	}
	now.Ready = err == nil
	if err != nil {
		now.Problem = err.Error()
	}
	return now
}

var errRetiredRoot = errors.New("the root of the sidecar's certificate has been retired")

func (w *watcher) refresh() error {
	info, statErr := os.Lstat(w.path(certsDir, chainName))
	if statErr == nil && info.ModTime().Equal(w.good.Written) {
		return w.good.expiry(time.Now())
	}
	certificate, err := w.Certificate(w.Config)
	if errors.Is(err, ErrForeignRoot) && w.good.Root == "" {
		// A certificate that is newer than the roots would be issued just the same again.
		if roots, statErr := os.Stat(w.path(rootsFile)); statErr == nil && certificate.Written.Before(roots.ModTime()) {
			return errRetiredRoot
		}
	}
	if statErr == nil && info.ModTime().Before(w.Started) && time.Since(w.Started) < clockStepAge && w.good.Root == "" {
		// pilot-agent's own check passes on any certificate, even with istiod out of reach.
		return notIssued(w.Config)
	}
	if err == nil && w.proxyless() {
		err = w.publish(certificate)
	}
	switch {
	case err == nil:
		w.good = certificate
	case w.good.Root != "":
		// A renewal is half written, or cannot be published. The last certificate still serves.
		return w.good.expiry(time.Now())
	}
	return err
}

// fromEnvoy overrules the certificate's file while the disk can take no new one. Envoy gets its own by another way.
func (w *watcher) fromEnvoy(ctx context.Context, fileErr error) error {
	switch {
	case errors.Is(fileErr, errRetiredRoot):
		return fileErr
	case w.good.ExpiresAt.After(time.Now()):
		return nil
	}
	// The disk may have been mended since, and the file is written only at the next renewal.
	w.diskFailed = w.diskFailed || disk.Check(w.path(certsDir)) != nil
	if !w.diskFailed && !w.everReady {
		return fileErr
	}
	expiry := w.envoy.Admin.CertificateExpiry(ctx, spiffeID(w.Config))
	if !expiry.After(time.Now()) {
		return fileErr
	}
	w.good.ExpiresAt = expiry
	return nil
}

// silence is the error of a check that got no answer.
type silence struct {
	who  string
	port uint16
}

func (s silence) Error() string { return fmt.Sprintf("%s does not answer on port %d", s.who, s.port) }
