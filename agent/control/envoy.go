package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"mesh.internal/onboarding/sidecar/account"
	"mesh.internal/onboarding/sidecar/configdump"
	"mesh.internal/onboarding/sidecar/netns"
)

// AskEnvoy returns an answer from the admin port of the Envoy that a status, which may be nil, shows to be in use.
func (s *Status) AskEnvoy(ctx context.Context, method, path string) (io.ReadCloser, error) {
	switch {
	case s != nil && s.Sidecar.Mode == "proxyless":
		return nil, errors.New("the host is proxyless, so it has no Envoy; read the sidecar's logs instead")
	case s == nil || s.Sidecar.AdminPort == 0:
		return nil, errors.New("the host has no sidecar yet; doctor says why")
	}
	sidecar, err := account.Lookup(account.SidecarOf(s.WorkloadName()))
	if err != nil {
		return nil, err
	}
	response, err := configdump.NewAdmin(s.Sidecar.AdminPort, sidecar.UID, netns.Of(s.WorkloadName())).Request(ctx, method, path)
	if err != nil {
		return nil, fmt.Errorf("cannot ask Envoy: %w; doctor says why", err)
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		complaint, _ := io.ReadAll(io.LimitReader(response.Body, 200))
		first, _, _ := strings.Cut(string(complaint), "\n")
		return nil, fmt.Errorf("the answer of Envoy has status %d: %s", response.StatusCode, first)
	}
	return response.Body, nil
}
