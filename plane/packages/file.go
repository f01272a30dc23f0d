package packages

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"mesh.internal/onboarding/api/deb"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// file is what is known of one .deb.
type file struct {
	path    string
	info    fs.FileInfo
	control deb.Control
	sha256  string
	// damage is a fault in the contents, which lasts until the file changes.
	damage string
	// problem says why the file is not offered now.
	problem string
}

func (f *file) describe() *onboardingv1.Package {
	if f == nil {
		return nil
	}
	return &onboardingv1.Package{Version: f.control.Version, Sha256: f.sha256, Size: f.info.Size()}
}

// runsOn relies on Debian and Go having the same names for amd64 and arm64, the two that Istio builds.
func (f *file) runsOn(architecture string) bool { return f.control.Architecture == architecture }

func unchanged(before, now fs.FileInfo) bool {
	return before != nil && os.SameFile(before, now) && before.Size() == now.Size() && before.ModTime().Equal(now.ModTime())
}

// examine reads a file, unless it is as it was at the last scan.
func examine(path string, last file) file {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return file{problem: err.Error()}
	case !info.Mode().IsRegular() || info.Size() > deb.MaxSize:
		return file{problem: fmt.Sprintf("it is not a regular file of at most %d MiB", deb.MaxSize>>20)}
	case unchanged(last.info, info):
		last.problem = last.damage
		return last
	}
	f := file{path: path, info: info}
	err = f.read()
	if _, transient := errors.AsType[syscall.Errno](err); transient {
		return file{problem: err.Error()}
	}
	if err != nil {
		f.damage = err.Error() + "; replace it with Istio's own istio-sidecar package"
	}
	f.problem = f.damage
	return f
}

func (f *file) read() error {
	opened, err := os.Open(f.path)
	if err != nil {
		return err
	}
	defer opened.Close()
	content := func() io.Reader { return io.NewSectionReader(opened, 0, f.info.Size()) }
	if f.control, err = deb.ReadControl(content()); err != nil {
		return err
	}
	if f.control.Package != deb.SidecarPackage {
		return fmt.Errorf("it is package %.80q", f.control.Package)
	}
	digest := sha256.New()
	if err := deb.CheckWhole(io.TeeReader(content(), digest)); err != nil {
		return err
	}
	f.sha256 = hex.EncodeToString(digest.Sum(nil))
	return nil
}
