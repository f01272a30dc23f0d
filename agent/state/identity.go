package state

import (
	"bytes"
	"crypto/ed25519"
	"errors"

	"mesh.internal/onboarding/agent/config"
)

const (
	identityFile = "identity.json"
	cordonsFile  = "cordons.json"
)

// Identity is the host's key, and what the host needs to come back with the key alone.
type Identity struct {
	Key ed25519.PrivateKey `json:"key"`
	// Instance is the id of the cloud instance whose proof the key is bound to.
	Instance string `json:"instance,omitempty"`
	// Enrollment is nil until the plane has first welcomed the host.
	Enrollment *Enrollment `json:"enrolment,omitempty"`
}

// Enrollment is what the plane last confirmed.
type Enrollment struct {
	Host string `json:"host"`
	// Endpoint is the plane's host:port.
	Endpoint string       `json:"endpoint"`
	Group    config.Group `json:"group"`
	// Token is the id of the join token, if one vouched for the host.
	Token string `json:"token,omitempty"`
	// PlaneRoots are PEM, and take the place of that token's pins.
	PlaneRoots string `json:"planeRoots,omitempty"`
	// Defaults is the version of the defaults that was current when the host joined. It is 0 for the first.
	Defaults uint32 `json:"defaults,omitempty"`
	// Updates says that the host joined with an agent that takes updates, which are then on unless its owner turns them off.
	Updates bool `json:"updates,omitempty"`
}

// Config loads the configuration. Where that names no plane or group, as when
// the token is gone, the enrollment does.
func (i Identity) Config(sources config.Sources) (config.Config, error) {
	settings, err := config.Load(sources)
	if errors.Is(err, config.ErrUnconfigured) && i.Enrollment != nil {
		err = settings.Onboarding.Resume(i.Enrollment.Endpoint, i.Enrollment.Group)
	}
	return settings, err
}

// NewIdentity returns a fresh key.
func NewIdentity() Identity {
	// The system's random source does not fail.
	_, key, _ := ed25519.GenerateKey(nil)
	return Identity{Key: key}
}

// Identity returns the stored identity, which has no key if there is none.
func (d Dir) Identity() (Identity, error) {
	identity, found, err := read[Identity](d, identityFile)
	// A key holds its own public half, which shows any damage.
	if found && (len(identity.Key) != ed25519.PrivateKeySize || !bytes.Equal(identity.Key, ed25519.NewKeyFromSeed(identity.Key.Seed()))) {
		return Identity{}, d.damaged(identityFile)
	}
	return identity, err
}

// SaveIdentity stores the identity.
func (d Dir) SaveIdentity(identity Identity) error { return write(d, identityFile, identity) }

// Cordons returns the holders of the host's own cordons.
func (d Dir) Cordons() ([]string, error) {
	holders, _, err := read[[]string](d, cordonsFile)
	return holders, err
}

// SaveCordons stores the holders.
func (d Dir) SaveCordons(holders []string) error { return write(d, cordonsFile, holders) }
