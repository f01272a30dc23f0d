package bootfiles

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/runner"
)

// Slots is the number of places for a sidecar's files. A sidecar that starts alone
// has slot 0, and one that starts beside another has one of the rest.
const Slots = 4

// SlotDir returns the directory that holds a slot's files.
func SlotDir(stateDir string, slot uint8) string {
	if slot == 0 {
		return stateDir
	}
	return filepath.Join(stateDir, fmt.Sprint(runner.SlotPrefix, slot))
}

// InSlot returns the files of the sidecar in a slot.
func (f Files) InSlot(slot uint8) Files {
	f.dir = SlotDir(f.stateDir, slot)
	return f
}

// inheritCertificate takes the best certificate that any slot has, so that a sidecar
// can start while the plane sends no token. Without one it uses its token.
func (f Files) inheritCertificate(config *onboardingv1.BootConfig) {
	best, err := f.Certificate(config)
	if err != nil {
		best = Certificate{}
	}
	for slot := range uint8(Slots) {
		other := f.InSlot(slot)
		if other.dir == f.dir {
			continue
		}
		if found, err := other.Certificate(config); err == nil && found.ExpiresAt.After(best.ExpiresAt) {
			if errors.Join(f.writeOutput(keyName, found.key), f.writeOutput(chainName, found.chain)) != nil {
				return
			}
			best = found
		}
		// No sidecar runs beside one that starts in slot 0, and their keys may be of an identity that the host has given up.
		if f.dir == f.stateDir {
			_ = errors.Join(os.Remove(other.path(certsDir, keyName)), os.Remove(other.path(certsDir, chainName)))
		}
	}
}

// writeOutput puts a file in the sidecar's own directory, where a link may lie in wait.
func (f Files) writeOutput(name string, data []byte) error {
	draft := f.path(certsDir, name+".draft")
	_ = os.Remove(draft)
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Chown(int(f.account.UID), int(f.account.GID)), file.Close()); err != nil {
		return errors.Join(err, os.Remove(draft))
	}
	return os.Rename(draft, f.path(certsDir, name))
}

// scratch returns the directories that sidecars must write in order to start, for the slots that the unit's file does not name.
func (f Files) scratch() (dirs []string) {
	for slot := uint8(1); slot < Slots; slot++ {
		other := f.InSlot(slot)
		if _, err := os.Lstat(other.path(sdsDir)); err == nil {
			dirs = append(dirs, other.path(proxyDir), other.path(sdsDir))
		}
	}
	return dirs
}
