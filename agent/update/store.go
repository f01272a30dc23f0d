package update

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"google.golang.org/protobuf/proto"

	"mesh.internal/onboarding/api/agentpackage"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// signatureSuffix names the file beside a package that holds its AgentRelease.
const signatureSuffix = ".signature"

// Store is the daemon's directory of downloaded packages. Nothing in it is trusted until it has been checked.
type Store struct {
	System System
	Dir    string
}

// Download opens the package with a digest, from an offset on.
type Download func(ctx context.Context, sha256 string, offset int64) (io.ReadCloser, error)

func (s Store) path(name agentpackage.Name) string { return filepath.Join(s.Dir, name.String()) }

// Has reports whether a package has been downloaded, and does not check it.
func (s Store) Has(name agentpackage.Name) bool {
	_, err := os.Stat(s.path(name) + signatureSuffix)
	return err == nil
}

// Check verifies a stored package.
func (s Store) Check(name agentpackage.Name) error { return s.read(name, io.Discard) }

// CopyVerified copies a stored package to a path, which exists afterwards only if the bytes that were copied are signed.
func (s Store) CopyVerified(name agentpackage.Name, path string) error {
	return writeFile(path, func(w io.Writer) error { return s.read(name, w) })
}

func (s Store) read(name agentpackage.Name, to io.Writer) error {
	encoded, err := os.ReadFile(s.path(name) + signatureSuffix)
	if err != nil {
		return err
	}
	release := new(onboardingv1.AgentRelease)
	if err := proto.Unmarshal(encoded, release); err != nil {
		return fmt.Errorf("the stored signature of %s is damaged: %w", name, err)
	}
	if err := s.System.Verify(name, release); err != nil {
		return err
	}
	file, err := os.Open(s.path(name))
	if err != nil {
		return err
	}
	defer file.Close()
	return copyWhole(to, file, name, release)
}

// Add downloads a package, but only once its signature is verified.
func (s Store) Add(ctx context.Context, name agentpackage.Name, release *onboardingv1.AgentRelease, download Download) error {
	if err := s.System.Verify(name, release); err != nil {
		return err
	}
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	if err := checkRoom(s.Dir, release.GetSize()+spareRoom); err != nil {
		return err
	}
	body, err := download(ctx, release.GetSha256(), 0)
	if err != nil {
		return fmt.Errorf("cannot download %s: %w", name, err)
	}
	defer body.Close()
	if err := writeFile(s.path(name), func(w io.Writer) error { return copyWhole(w, body, name, release) }); err != nil {
		return err
	}
	encoded, err := proto.Marshal(release)
	if err != nil {
		return err
	}
	return renameio.WriteFile(s.path(name)+signatureSuffix, encoded, 0o600, renameio.WithTempDir(s.Dir))
}

func copyWhole(to io.Writer, from io.Reader, name agentpackage.Name, release *onboardingv1.AgentRelease) error {
	digest := sha256.New()
	if _, err := io.Copy(io.MultiWriter(to, digest), io.LimitReader(from, release.GetSize())); err != nil {
		return fmt.Errorf("cannot copy %s: %w", name, err)
	}
	if hex.EncodeToString(digest.Sum(nil)) != release.GetSha256() {
		return refuse("the host's copy of %s is not the file that was signed: it is cut short or altered; check the plane's copy, and the host's disk", name)
	}
	return nil
}

// writeFile leaves a whole, synced file at a path, or nothing.
func writeFile(path string, fill func(io.Writer) error) error {
	draft, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer draft.Cleanup() //nolint:errcheck // The next pruning takes what is left.
	if err := fill(draft); err != nil {
		return err
	}
	return draft.CloseAtomicallyReplace()
}

// Prune removes all but some packages.
func (s Store) Prune(keep ...string) (err error) {
	entries, _ := os.ReadDir(s.Dir)
	for _, entry := range entries {
		if !slices.Contains(keep, strings.TrimSuffix(entry.Name(), signatureSuffix)) {
			err = errors.Join(err, os.Remove(filepath.Join(s.Dir, entry.Name())))
		}
	}
	return err
}

func (s Store) remove(name agentpackage.Name) error {
	return errors.Join(os.RemoveAll(s.path(name)+signatureSuffix), os.RemoveAll(s.path(name)))
}
