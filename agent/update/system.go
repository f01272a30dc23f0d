// Package update is what the daemon and the updater share in an update of the agent: the
// downloaded packages, the checks on them, and the files by which the two talk to each other.
// The daemon downloads and asks. Only the updater, in a unit of its own, installs.
package update

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/api/agentpackage"
)

// KeysDir holds the public keys whose releases the host accepts. Installing a package adds that package's key.
const KeysDir = "/etc/onboarding-agent/release-keys"

// System is the directory under which the agent's package is installed. Outside tests it is "/".
type System string

func (s System) path(parts ...string) string {
	return filepath.Join(append([]string{string(s)}, parts...)...)
}

// Dir is the updater's directory, which the daemon's sandbox can read and cannot write.
func (s System) Dir() state.UpdaterDir {
	return state.UpdaterDir(s.path("/var/lib/onboarding-updater"))
}

// TrialDir holds the updater's copies of all that an undo needs. It exists only during an update.
func (s System) TrialDir() string { return filepath.Join(string(s.Dir()), "trial") }

// Installed returns the package whose files are on the host now, or the zero value if there is none.
func (s System) Installed() agentpackage.Name {
	name, _ := readName(s.path("/usr/share/onboarding-agent/package"))
	return name
}

// firstInstalled returns the first package that the host had.
func (s System) firstInstalled() (agentpackage.Name, error) {
	name, err := readName(filepath.Join(string(s.Dir()), "first-package"))
	if err != nil {
		return name, fmt.Errorf("cannot tell which version the host first installed: %w; set updates.minimumVersion in the agent's configuration", err)
	}
	return name, nil
}

func readName(path string) (agentpackage.Name, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return agentpackage.Name{}, err
	}
	return agentpackage.Parse(strings.TrimSpace(string(text)))
}
