// Package versions keeps unpacked sidecars side by side, and finds one that a
// package manager installed. A version's directory appears by one rename, so it
// is whole or absent.
package versions

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"

	"mesh.internal/onboarding/api/deb"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// Beside a version's directory are its download and the directory being filled.
const (
	downloadSuffix = ".download"
	stagingSuffix  = ".staging"
)

// ErrBadPackage means that the package is the one the plane named and is of no
// use, so that fetching it again cannot help.
var ErrBadPackage = errors.New("the package is unusable")

var digestSyntax = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Sidecar is a version that is ready to run.
type Sidecar struct {
	Version string
	// SHA256 is its package's digest, or empty if a package manager installed it.
	SHA256                               string
	PilotAgent, Envoy, BootstrapTemplate string
}

func (s Sidecar) check() error {
	for _, path := range []string{s.PilotAgent, s.Envoy, s.BootstrapTemplate} {
		if _, err := os.Stat(path); err != nil {
			return err
		}
	}
	return nil
}

// Opener returns a package's bytes from an offset on.
type Opener func(ctx context.Context, offset int64) (io.ReadCloser, error)

// Store is a directory of unpacked sidecars.
type Store struct {
	dir     string
	writing sync.Mutex
}

// NewStore returns the store in dir, an absolute path that Install creates.
func NewStore(dir string) *Store { return &Store{dir: dir} }

// directory returns a package's place. It checks the plane's words before they become a path.
func (s *Store) directory(pkg *onboardingv1.Package) (string, error) {
	if !deb.ValidVersion(pkg.GetVersion()) || !digestSyntax.MatchString(pkg.GetSha256()) {
		return "", fmt.Errorf("%w: its version or digest is malformed", ErrBadPackage)
	}
	return filepath.Join(s.dir, pkg.GetVersion()+"-"+pkg.GetSha256()), nil
}

func sidecarIn(dir string, pkg *onboardingv1.Package) Sidecar {
	return Sidecar{
		Version: pkg.GetVersion(), SHA256: pkg.GetSha256(),
		PilotAgent: place(dir, deb.PilotAgent), Envoy: place(dir, deb.Envoy), BootstrapTemplate: place(dir, deb.BootstrapTemplate),
	}
}

func place(dir, packaged string) string { return filepath.Join(dir, filepath.Base(packaged)) }

// Lookup returns the package's sidecar if it is in the store.
func (s *Store) Lookup(pkg *onboardingv1.Package) (Sidecar, bool) {
	dir, err := s.directory(pkg)
	if sidecar := sidecarIn(dir, pkg); err == nil && sidecar.check() == nil {
		return sidecar, true
	}
	return Sidecar{}, false
}

// Install downloads, checks and unpacks a package, unless it is in the store.
// A download that was cut off is taken up by the next call. No failure touches
// another version.
func (s *Store) Install(ctx context.Context, pkg *onboardingv1.Package, open Opener) (Sidecar, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if sidecar, ok := s.Lookup(pkg); ok {
		return sidecar, nil
	}
	// A decompressor's window would otherwise stay resident for minutes.
	defer debug.FreeOSMemory()
	dir, err := s.directory(pkg)
	if err == nil {
		err = install(ctx, dir, pkg, open)
	}
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		err = errors.Join(fmt.Errorf("%w; free some space on the disk that holds %s", err, s.dir), os.RemoveAll(dir+downloadSuffix))
	}
	if err != nil {
		return Sidecar{}, fmt.Errorf("cannot install sidecar %.128q: %w", pkg.GetVersion(), err)
	}
	return sidecarIn(dir, pkg), nil
}

func install(ctx context.Context, dir string, pkg *onboardingv1.Package, open Opener) error {
	if size := pkg.GetSize(); size <= 0 || size > deb.MaxSize {
		return fmt.Errorf("%w: its size is given as %d bytes, and the limit is %d", ErrBadPackage, size, deb.MaxSize)
	}
	if err := makeDirectory(filepath.Dir(dir)); err != nil {
		return err
	}
	file, err := os.OpenFile(dir+downloadSuffix, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := download(ctx, file, pkg, open); err != nil {
		return err
	}
	// The download of an unusable package stays, so that retries cost the plane nothing.
	staging := dir + stagingSuffix
	defer os.RemoveAll(staging) //nolint:errcheck // Prune takes what is left.
	if err := unpack(ctx, io.NewSectionReader(file, 0, pkg.GetSize()), staging); err != nil {
		return err
	}
	// Only a directory that has lost a file can be in the way.
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := os.Rename(staging, dir); err != nil {
		return err
	}
	return errors.Join(syncDirectory(filepath.Dir(dir)), os.Remove(file.Name()))
}

// Prune removes every version and download but those of the given packages.
// It does nothing while an Install is under way.
func (s *Store) Prune(keep ...*onboardingv1.Package) error {
	if !s.writing.TryLock() {
		return nil
	}
	defer s.writing.Unlock()
	entries, err := os.ReadDir(s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		path := filepath.Join(s.dir, entry.Name())
		if !slices.ContainsFunc(keep, func(pkg *onboardingv1.Package) bool {
			dir, _ := s.directory(pkg)
			return dir == strings.TrimSuffix(path, downloadSuffix)
		}) {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	if err != nil {
		return fmt.Errorf("cannot remove old sidecars: %w", err)
	}
	return nil
}
