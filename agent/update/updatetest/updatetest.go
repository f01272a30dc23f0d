// Package updatetest makes signed releases, and a host's files, for tests.
package updatetest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"mesh.internal/onboarding/agent/update"
	"mesh.internal/onboarding/api/agentpackage"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// Check ends a test at an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Key is a release key.
type Key struct {
	*openpgp.Entity
	t testing.TB
}

// NewKey makes a key.
func NewKey(t testing.TB) Key {
	entity, err := openpgp.NewEntity("releases", "", "", &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA})
	Check(t, err)
	return Key{entity, t}
}

// SignedBy has another key certify this one.
func (k Key) SignedBy(other Key) Key {
	Check(k.t, k.SignIdentity("releases", other.Entity, nil))
	return k
}

// Public returns the armored public key.
func (k Key) Public() string {
	var text strings.Builder
	w, err := armor.Encode(&text, openpgp.PublicKeyType, nil)
	Check(k.t, err)
	Check(k.t, k.Serialize(w))
	Check(k.t, w.Close())
	return text.String()
}

// Name returns the amd64 deb of a version.
func Name(version string) agentpackage.Name {
	return agentpackage.Name{Version: version, Architecture: "amd64", Format: "deb"}
}

// Digest returns that of a package, whose content in these tests is its name.
func Digest(name agentpackage.Name) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(name.String())))
}

// Release offers the first of some packages, which the key has all signed.
func (k Key) Release(names ...agentpackage.Name) *onboardingv1.AgentRelease {
	var checksums, signature bytes.Buffer
	for _, name := range names {
		fmt.Fprintf(&checksums, "%s  %s\n", Digest(name), name)
	}
	Check(k.t, openpgp.ArmoredDetachSign(&signature, k.Entity, bytes.NewReader(checksums.Bytes()), nil))
	return &onboardingv1.AgentRelease{
		Sha256: Digest(names[0]), Size: int64(len(names[0].String())), Checksums: checksums.Bytes(), Signature: signature.Bytes(), Key: []byte(k.Public()),
	}
}

// Serve returns a plane that has the packages of some versions.
func Serve(versions ...string) update.Download {
	return func(_ context.Context, digest string, _ int64) (io.ReadCloser, error) {
		for _, version := range versions {
			if Digest(Name(version)) == digest {
				return io.NopCloser(strings.NewReader(Name(version).String())), nil
			}
		}
		return nil, io.ErrUnexpectedEOF
	}
}

// NewSystem returns a host that has installed only one version, which brought a key.
func NewSystem(t testing.TB, version string, key Key) update.System {
	system := update.System(t.TempDir())
	Write(t, system, "/usr/share/onboarding-agent/package", Name(version).String()+"\n")
	Write(t, system, "/var/lib/onboarding-updater/first-package", Name(version).String()+"\n")
	Write(t, system, update.KeysDir+"/first.asc", key.Public())
	Write(t, system, "/usr/share/onboarding-agent/release-key.asc", key.Public())
	Write(t, system, "/run/onboarding-agent/other", "")
	return system
}

// Write writes one of a host's files.
func Write(t testing.TB, system update.System, path, text string) {
	t.Helper()
	path = filepath.Join(string(system), path)
	Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Check(t, os.WriteFile(path, []byte(text), 0o600))
}
