// Package agentpackage names the files of a release of the agent, which the plane offers and hosts verify.
package agentpackage

import (
	"fmt"
	"regexp"
	"strings"
)

// The files that lie beside a release's packages.
const (
	ChecksumsFile = "SHA256SUMS"
	SignatureFile = "SHA256SUMS.asc"
	KeyFile       = "onboarding-agent.asc"
)

// The limits on a package, and on each of the files beside it.
const (
	MaxSize     = 128 << 20
	MaxTextSize = 16 << 10
)

var namePattern = regexp.MustCompile(`^onboarding-agent_([0-9][0-9A-Za-z.+~]{0,63})_(amd64|arm64)\.(deb|rpm)$`)

// Name is that of a package's file. The zero value stands for no package.
type Name struct{ Version, Architecture, Format string }

// Parse reads a file name. What it accepts is safe in a path.
func Parse(file string) (Name, error) {
	parts := namePattern.FindStringSubmatch(file)
	if parts == nil {
		return Name{}, fmt.Errorf("%.120q is not the name of a package of the agent", file)
	}
	return Name{parts[1], parts[2], parts[3]}, nil
}

func (n Name) String() string {
	if n == (Name{}) {
		return ""
	}
	return fmt.Sprintf("onboarding-agent_%s_%s.%s", n.Version, n.Architecture, n.Format)
}

// At returns the package of another version for the same host.
func (n Name) At(version string) (Name, error) {
	n.Version = version
	return Parse(n.String())
}

// Version returns a release's version as its packages have it: v1.2.3-rc1 is 1.2.3~rc1, which sorts before 1.2.3.
func Version(release string) string {
	return strings.ReplaceAll(strings.Replace(strings.TrimPrefix(release, "v"), "-", "~", 1), "-", ".")
}

// ValidVersion reports whether a package could have a release's version.
func ValidVersion(release string) bool {
	_, err := Name{Architecture: "amd64", Format: "deb"}.At(Version(release))
	return err == nil
}
