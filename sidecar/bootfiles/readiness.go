package bootfiles

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

const (
	readyInterval = 5 * time.Second
	readyTimeout  = 5 * time.Second
	// readyFailures is how many answers in a row a ready Envoy may miss.
	readyFailures = 3
	// settled is the age past which a step of the clock could explain a certificate that seems older than its sidecar.
	settled = 10 * time.Minute
)

// Readiness is whether a sidecar can carry traffic.
type Readiness struct {
	Ready bool
	// Problem says why not.
	Problem string
	// Stale says that only a restart can help: the certificate's root has been retired.
	Stale bool
	// Root and ExpiresAt describe the certificate.
	Root      string
	ExpiresAt time.Time
}

// Watch reports each change in the readiness of the sidecar that was started at
// a time, until ctx ends. It also keeps a proxyless application's files current.
func (f Files) Watch(ctx context.Context, config *onboardingv1.BootConfig, started time.Time, wasReady bool, report func(Readiness)) {
	transport := &http.Transport{}
	defer transport.CloseIdleConnections()
	w := watcher{Files: f, config: config, started: started, client: &http.Client{Transport: transport, Timeout: readyTimeout}, wasReady: wasReady}
	var last *Readiness
	for waiting := time.Now(); ; {
		now := w.look(ctx)
		if ctx.Err() != nil {
			return
		}
		if last == nil || *last != now {
			report(now)
		}
		last, w.wasReady = &now, now.Ready
		pause := min(max(time.Since(waiting)/32, 10*time.Millisecond), readyInterval/10)
		if now.Ready {
			waiting, pause = time.Now(), readyInterval
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

type watcher struct {
	Files
	config   *onboardingv1.BootConfig
	started  time.Time
	client   *http.Client
	wasReady bool
	failures int
	// good is the last certificate that was of use. It is read again only when its file changes.
	good Certificate
}

func (w *watcher) look(ctx context.Context) Readiness {
	err := w.refresh()
	if err == nil && w.config.GetSidecar().GetMode() != onboardingv1.Mode_MODE_PROXYLESS {
		if err = w.askEnvoy(ctx); err == nil {
			w.failures = 0
		} else if w.failures++; w.wasReady && w.failures < readyFailures {
			err = nil
		}
	}
	now := Readiness{Ready: err == nil, Root: w.good.Root, ExpiresAt: w.good.ExpiresAt, Stale: errors.Is(err, errRetiredRoot)}
	if err != nil {
		now.Problem = err.Error()
	}
	return now
}

var errRetiredRoot = errors.New("the root of the sidecar's certificate has been retired")

func (w *watcher) refresh() error {
	switch info, err := os.Lstat(w.path(certsDir, chainName)); {
	case err != nil:
	case info.ModTime().Equal(w.good.Written):
		return w.good.expiry(time.Now())
	case info.ModTime().Before(w.started) && time.Since(w.started) < settled && w.good.Root == "":
		// pilot-agent's own check passes on any certificate, even with istiod out of reach.
		return ErrNoCertificate
	}
	certificate, err := w.Certificate(w.config)
	if err == nil && w.config.GetSidecar().GetMode() == onboardingv1.Mode_MODE_PROXYLESS {
		err = w.publish(certificate)
	}
	switch {
	case err == nil:
		w.good = certificate
		return nil
	case w.good.Root != "":
		// A renewal is half written, or cannot be published. The last certificate still serves.
		return w.good.expiry(time.Now())
	case errors.Is(err, ErrForeignRoot):
		// A certificate that is newer than the roots would be issued just the same again.
		if info, statErr := os.Stat(w.path(rootsFile)); statErr == nil && certificate.Written.Before(info.ModTime()) {
			return errRetiredRoot
		}
	}
	return err
}

func (w *watcher) askEnvoy(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d/healthz/ready", w.local.StatusPort), nil)
	if err != nil {
		return err
	}
	response, err := w.client.Do(request)
	if err != nil {
		return fmt.Errorf("the sidecar does not answer on its status port, %d", w.local.StatusPort)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, 200))
	if response.StatusCode != http.StatusOK {
		return errors.New(strings.TrimSpace("Envoy has not got its configuration from istiod " + string(body)))
	}
	return nil
}
