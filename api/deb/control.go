package deb

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"
)

// The name of Istio's package, and the files in it that make a sidecar.
const (
	SidecarPackage    = "istio-sidecar"
	PilotAgent        = "usr/local/bin/pilot-agent"
	Envoy             = "usr/local/bin/envoy"
	BootstrapTemplate = "var/lib/istio/envoy/envoy_bootstrap_tmpl.json"
)

const maxLine = 1 << 20

// Control describes a package.
type Control struct {
	Package, Version, Architecture string
	// Status is set only in dpkg's own records.
	Status string
}

// ReadControl reads a package's control file.
func ReadControl(pkg io.Reader) (Control, error) {
	var found Control
	err := walk(pkg, "control.tar", maxControl, func(name string, _ *tar.Header, content io.Reader) (err error) {
		if name == "control" {
			found, err = FindControl(content, func(Control) bool { return true })
		}
		return err
	})
	if err != nil {
		return Control{}, err
	}
	if found.Package == "" || found.Architecture == "" || found.Version == "" {
		return Control{}, errors.New("its control file lacks Package, Version or Architecture")
	}
	if !ValidVersion(found.Version) {
		return Control{}, fmt.Errorf("%.80q is not a package version", found.Version)
	}
	return found, nil
}

// FindControl returns the first wanted paragraph of a control file or of
// dpkg's status file, or the zero Control if there is none.
func FindControl(text io.Reader, wanted func(Control) bool) (Control, error) {
	lines := bufio.NewScanner(io.MultiReader(text, strings.NewReader("\n\n")))
	lines.Buffer(nil, maxLine)
	var c Control
	for lines.Scan() {
		if lines.Text() == "" {
			if c != (Control{}) && wanted(c) {
				return c, nil
			}
			c = Control{}
		}
		field, value, _ := strings.Cut(lines.Text(), ":")
		switch value = strings.TrimSpace(value); strings.ToLower(field) {
		case "package":
			c.Package = value
		case "version":
			c.Version = value
		case "architecture":
			c.Architecture = value
		case "status":
			c.Status = value
		}
	}
	return Control{}, lines.Err()
}

// ControlText returns the whole of a package's control file.
func ControlText(pkg io.Reader) (text []byte, err error) {
	err = walk(pkg, "control.tar", maxControl, func(name string, _ *tar.Header, content io.Reader) (err error) {
		if name == "control" {
			text, err = io.ReadAll(content)
		}
		return err
	})
	return text, err
}
