package bootfiles

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"mesh.internal/onboarding/sidecar/sockets"
)

const (
	readyTimeout = 5 * time.Second
	// defaultHealthPort is where one of Envoy's workers answers a kubelet.
	defaultHealthPort = 15021
)

// ask returns why the sidecar's processes could not carry a request. pilot-agent
// remembers Envoy's first success for good, so its word alone is not enough.
func (w *watcher) ask(ctx context.Context) error {
	status, body, err := askReady(ctx, w.status)
	switch {
	// A proxyless application does not need the status port, which another program may hold.
	case w.proxyless() && !errors.Is(err, context.DeadlineExceeded):
		return nil
	case err != nil:
		return silence{"the sidecar", w.local.StatusPort}
	case status != http.StatusOK && time.Since(w.Started) < quietStart && !w.Beside:
		return notConfigured(body)
	}
	// A large configuration takes long to read, so a short question comes first.
	quick, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	if w.envoy.Admin.Answers(quick) != nil {
		return silence{"Envoy", w.local.AdminPort}
	}
	switch err := w.envoy.Look(ctx); {
	case status != http.StatusOK && w.envoy.Rejected != "":
		return errors.New("Envoy rejects its configuration: " + w.envoy.Rejected) //nolint:staticcheck // It is a name.
	case status != http.StatusOK:
		return notConfigured(body)
	case err != nil && w.envoy.Inbound == nil:
		return fmt.Errorf("cannot read Envoy's configuration: %w", err)
	}
	// Any answer shows that a worker runs. Its status is that of pilot-agent again.
	if _, _, err := askReady(ctx, w.health); err != nil {
		return silence{"Envoy", w.health.Number}
	}
	return nil
}

func notConfigured(body string) error {
	return errors.New(strings.TrimSpace("Envoy has not got its configuration from istiod " + body)) //nolint:staticcheck // It is a name.
}

func (w *watcher) healthPort() uint16 {
	if port, err := strconv.ParseUint(w.Config.GetSidecar().GetEnvironment()["ENVOY_STATUS_PORT"], 10, 16); err == nil {
		return uint16(port)
	}
	return defaultHealthPort
}

// askReady makes a new connection each time, as a kubelet does, since an old one stays with one worker.
func askReady(ctx context.Context, port *sockets.Port) (status int, body string, err error) {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	response, err := port.Get(ctx, "/healthz/ready")
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 200))
	return response.StatusCode, strings.ToValidUTF8(string(text), ""), nil
}
