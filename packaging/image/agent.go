package main

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing/fstest"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"mesh.internal/onboarding/api/deb"
)

const agentPath = "usr/bin/onboarding-agent"

// buildAgent makes an image with no sidecar. A task gets that from the plane, and so runs the mesh's own version.
func buildAgent(dir, version, libraries string, agents []string) error {
	return writeIndex(dir, agents, func(architecture, binary string) (v1.Image, error) {
		system, err := systemLayer(filepath.Join(libraries, architecture))
		if err != nil {
			return nil, err
		}
		return newImage(architecture, version, agentPath, binary, system, v1.Config{
			User: "0", Env: []string{"PATH=/usr/bin", "container=oci"},
			// An application may wait for this before it starts, so it must not need the application.
			Healthcheck: &v1.HealthConfig{
				Test:     []string{"CMD", "onboarding-agent", "wait", "--for", "sidecar", "--timeout", "4s"},
				Interval: 5 * time.Second, Timeout: 5 * time.Second, Retries: 10, StartPeriod: 5 * time.Minute,
			},
		})
	})
}

// systemLayer holds what the agent and a sidecar expect of a host: accounts, directories, roots and the C library.
func systemLayer(libraries string) (v1.Layer, error) {
	users, group := "root:x:0:0::/:/sbin/nologin\n", "root:x:0:\n"
	for i, name := range []string{"istio-proxy", "onboarding-agent", "onboarding-probe"} {
		users += fmt.Sprintf("%s:x:%d:%[2]d::/nonexistent:/sbin/nologin\n", name, 1337+i)
		group += fmt.Sprintf("%s:x:%d:\n", name, 1337+i)
	}
	// The sidecar's account depends on the container's capabilities.
	anyAccount := &fstest.MapFile{Mode: fs.ModeDir | fs.ModeSticky}
	files := fstest.MapFS{
		rootsPath: {Data: publicRoots(), Mode: 0o644}, "etc/passwd": {Data: []byte(users), Mode: 0o644}, "etc/group": {Data: []byte(group), Mode: 0o644},
		"var/lib/onboarding-agent": {Mode: fs.ModeDir}, "tmp": anyAccount, "var/lib/istio/data": anyAccount, "var/log/istio": anyAccount,
		// A scanner needs it to know whose packages these are.
		"etc/os-release": {Data: []byte("ID=debian\nVERSION_ID=\"12\"\n"), Mode: 0o644},
	}
	packages, _ := filepath.Glob(filepath.Join(libraries, "*.deb"))
	for _, file := range packages {
		if err := addLibrary(files, file); err != nil {
			return nil, fmt.Errorf("cannot read %s: %w", file, err)
		}
	}
	if files[statusDir+"libc6"] == nil {
		return nil, fmt.Errorf("%s holds no package libc6; run `make agent-image`, which downloads it", libraries)
	}
	return newLayer(files)
}

// statusDir is where scanners look for the packages of an image that has no dpkg.
const statusDir = "var/lib/dpkg/status.d/"

// addLibrary takes a package's libraries and its licence.
func addLibrary(files fstest.MapFS, file string) error {
	content, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	control, err := deb.ReadControl(bytes.NewReader(content))
	if err != nil {
		return err
	}
	record, err := deb.ControlText(bytes.NewReader(content))
	if err != nil {
		return err
	}
	files[statusDir+control.Package] = &fstest.MapFile{Data: record, Mode: 0o644}
	return deb.WalkData(bytes.NewReader(content), func(name string, header *tar.Header, data io.Reader) error {
		if header.Typeflag == tar.TypeDir || !strings.HasPrefix(name, "lib") && path.Base(name) != "copyright" {
			return nil
		}
		if header.Typeflag == tar.TypeSymlink {
			files[name] = &fstest.MapFile{Data: []byte(header.Linkname), Mode: fs.ModeSymlink}
			return nil
		}
		text, err := io.ReadAll(data)
		files[name] = &fstest.MapFile{Data: text, Mode: header.FileInfo().Mode().Perm()}
		return err
	})
}
