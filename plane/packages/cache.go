package packages

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	// maxCached is four versions for both architectures.
	maxCached   = 8
	draftPrefix = ".sidecar-draft-"
)

var digestPattern = regexp.MustCompile(`^[0-9a-f]{64}$`)

// cache keeps the fetched packages that were used last, each under its digest.
// Its zero value holds nothing.
type cache struct {
	dir       string
	temporary bool
	log       *slog.Logger
}

func openCache(dir string, log *slog.Logger) (*cache, error) {
	if dir == "" {
		dir, err := os.MkdirTemp("", "onboarding-sidecars-")
		return &cache{dir: dir, temporary: true, log: log}, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	c := &cache{dir: dir, log: log}
	// Making a draft shows that the directory is writable.
	if _, err := c.draft(); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		// A compressed copy has no digest by which to tell that it survived a crash.
		if strings.HasPrefix(entry.Name(), draftPrefix) || isCompressedCopy(entry.Name()) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return c, err
}

func (c *cache) close() {
	if c.temporary {
		_ = os.RemoveAll(c.dir) // The plane is stopping.
	}
}

// draft makes a directory for one fetch to work in. The caller removes it.
func (c *cache) draft() (string, error) { return os.MkdirTemp(c.dir, draftPrefix) }

func (c *cache) path(sha256 string) string { return filepath.Join(c.dir, sha256+".deb") }

// find reads a package through, as it may be from before a crash.
func (c *cache) find(sha256 string) (file, bool) {
	f := examine(c.path(sha256), file{})
	if f.problem != "" || f.sha256 != sha256 {
		_ = os.Remove(c.path(sha256)) // If it stays, add replaces it.
		return file{}, false
	}
	return f, true
}

func (c *cache) open(sha256 string) (*os.File, error) {
	if c.dir == "" {
		return nil, ErrNotFound
	}
	opened, err := os.Open(c.path(sha256))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNotFound
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the sidecar package: %w", err)
	}
	_ = os.Chtimes(opened.Name(), time.Time{}, time.Now()) // It only orders the evictions.
	return opened, nil
}

// add moves a package out of a draft, and drops those that were used longest ago.
func (c *cache) add(f file) error {
	if err := os.Rename(f.path, c.path(f.sha256)); err != nil {
		return err
	}
	entries, err := os.ReadDir(c.dir)
	if err != nil {
		return err
	}
	var others []fs.FileInfo
	for _, entry := range entries {
		digest, isPackage := strings.CutSuffix(entry.Name(), ".deb")
		if info, err := entry.Info(); err == nil && isPackage && digestPattern.MatchString(digest) && digest != f.sha256 {
			others = append(others, info)
		}
	}
	slices.SortFunc(others, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range others[min(len(others), maxCached-1):] {
		// A download that is under way keeps its open file.
		path := filepath.Join(c.dir, info.Name())
		err = errors.Join(err, os.RemoveAll(path), os.RemoveAll(path+compressedSuffix))
	}
	return err
}
