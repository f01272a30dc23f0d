package bootfiles

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
)

// refreshInterval is how soon an application takes up new roots. Istio's own is 15 minutes.
const refreshInterval = "1s"

// errNoBootstrap means that pilot-agent has yet to write its gRPC bootstrap.
var errNoBootstrap = errors.New("the sidecar has not written its gRPC bootstrap yet")

type certificateProvider struct {
	PluginName string            `json:"plugin_name"`
	Config     map[string]string `json:"config"`
}

// publish gives a proxyless application the certificate and a bootstrap that
// names it. pilot-agent's own copies are for its own account only.
func (f Files) publish(certificate Certificate) error {
	original, _, err := f.readOutput(bootstrapName)
	var bootstrap map[string]json.RawMessage
	if err != nil || json.Unmarshal(original, &bootstrap) != nil || bootstrap == nil {
		return errNoBootstrap
	}
	bootstrap["certificate_providers"], _ = json.Marshal(map[string]certificateProvider{"default": {
		PluginName: "file_watcher",
		Config: map[string]string{
			"certificate_file": f.path(appDir, chainName), "private_key_file": f.path(appDir, keyName),
			"ca_certificate_file": f.path(appDir, rootsName), "refresh_interval": refreshInterval,
		},
	}})
	text, _ := json.MarshalIndent(bootstrap, "", "  ")
	gid, err := f.applicationGID()
	if err != nil {
		return err
	}
	// The bootstrap is last: an application may start as soon as it exists.
	for _, file := range []struct {
		name string
		data []byte
	}{{keyName, certificate.key}, {chainName, certificate.chain}, {bootstrapName, text}} {
		if err := f.write(filepath.Join(appDir, file.name), file.data, gid); err != nil {
			return fmt.Errorf("cannot publish the application's files: %w", err)
		}
	}
	return nil
}
