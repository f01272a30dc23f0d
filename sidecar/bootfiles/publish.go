package bootfiles

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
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
	// The bootstrap is last: an application may start as soon as it exists.
	return f.writeForApplication(appFile{keyName, certificate.key}, appFile{chainName, certificate.chain}, appFile{bootstrapName, text})
}

// Share gives an application beside Envoy the certificate of the sidecar in a slot, with its key and the roots.
func (f Files) Share(slot uint8, config *onboardingv1.BootConfig) error {
	certificate, err := f.InSlot(slot).Certificate(config)
	if err != nil {
		return fmt.Errorf("cannot give the application its certificate: %w", err)
	}
	return f.writeForApplication(appFile{rootsName, config.GetMeshRoots()}, appFile{keyName, certificate.key}, appFile{chainName, certificate.chain})
}

// Unshare removes what Share has written.
func (f Files) Unshare() error {
	for _, name := range []string{keyName, chainName, rootsName} {
		// Removing even a missing file fails on a read-only disk.
		if _, err := os.Lstat(f.path(appDir, name)); err != nil {
			continue
		}
		if err := os.Remove(f.path(appDir, name)); err != nil {
			return fmt.Errorf("cannot take the certificate from the application: %w", err)
		}
	}
	return nil
}

type appFile struct {
	name string
	data []byte
}

func (f Files) writeForApplication(files ...appFile) error {
	gid, err := f.applicationGID()
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := f.write(filepath.Join(appDir, file.name), file.data, gid); err != nil {
			return fmt.Errorf("cannot publish the application's files: %w", err)
		}
	}
	return nil
}
