package update

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"mesh.internal/onboarding/agent/state"
)

// A request is under /run, so that no permit outlasts a reboot.
const requestFile = "/run/onboarding-agent/update-request.json"

// Ask leaves a request for the updater.
func (s System) Ask(request state.UpdateRequest) error {
	data, err := json.Marshal(request)
	if err != nil {
		return err
	}
	path := s.path(requestFile)
	return renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(filepath.Dir(path)))
}

// TakeRequest removes and returns the daemon's request, or nil if there is none.
func (s System) TakeRequest() (*state.UpdateRequest, error) {
	data, err := os.ReadFile(s.path(requestFile))
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	request := new(state.UpdateRequest)
	return request, errors.Join(os.Remove(s.path(requestFile)), json.Unmarshal(data, request))
}
