package packages

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"mesh.internal/onboarding/api/deb"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// ErrNotFound means that the plane has no package with a digest.
var ErrNotFound = errors.New("the plane has no such sidecar package")

// Catalogue is the packages in a directory, each known by its control file and
// digest, never by its file name. It is safe for concurrent use, and is empty
// until the first Scan.
type Catalogue struct {
	dir     string
	skipped func(error)

	scanning sync.Mutex
	// files holds every .deb last seen, usable or not, by path.
	files map[string]file

	mu sync.RWMutex
	// offered is ordered newest first.
	offered []file
}

// NewCatalogue returns that of dir and the directories below it. An empty dir
// gives an empty catalogue. It tells skipped, once, of each file that it cannot offer.
func NewCatalogue(dir string, skipped func(error)) *Catalogue {
	return &Catalogue{dir: dir, skipped: skipped}
}

// Scan reads the directory again, and reports whether the offer has changed.
// If the directory cannot be read, the offer stays as it was.
func (c *Catalogue) Scan() (changed bool, err error) {
	c.scanning.Lock()
	defer c.scanning.Unlock()
	paths, err := list(c.dir)
	if err != nil {
		return false, fmt.Errorf("cannot read the sidecar directory: %w", err)
	}
	files := map[string]file{}
	for _, path := range paths {
		files[path] = examine(path, c.files[path])
	}
	offered := choose(files)
	for path, f := range files {
		if f.problem != "" && f.problem != c.files[path].problem {
			c.skipped(fmt.Errorf("cannot offer %s: %s", path, f.problem))
		}
	}
	c.files = files
	c.mu.Lock()
	defer c.mu.Unlock()
	changed = !slices.EqualFunc(offered, c.offered, func(a, b file) bool { return a.sha256 == b.sha256 })
	c.offered = offered
	return changed, nil
}

// list leaves out hidden names, such as the ..data of a Kubernetes volume and rsync's partial files.
func list(dir string) (paths []string, err error) {
	if dir == "" {
		return nil, nil
	}
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case name == "." && err != nil:
			return fmt.Errorf("%s: %w", dir, errors.Unwrap(err))
		case name == ".":
		case strings.HasPrefix(entry.Name(), ".") || entry.Name() == "lost+found":
			if entry.IsDir() {
				return fs.SkipDir
			}
		case err != nil:
			return err
		case !entry.IsDir() && strings.HasSuffix(name, ".deb"):
			paths = append(paths, filepath.Join(dir, name))
		}
		return nil
	})
	return paths, err
}

// choose offers one file for each version and architecture. Of two that differ
// it takes the first by path, so that every replica makes the same choice.
func choose(files map[string]file) (offered []file) {
	for _, path := range slices.Sorted(maps.Keys(files)) {
		f := files[path]
		if f.problem != "" {
			continue
		}
		i := slices.IndexFunc(offered, func(other file) bool { return other.control == f.control })
		if i < 0 {
			offered = append(offered, f)
		} else if offered[i].sha256 != f.sha256 {
			f.problem = fmt.Sprintf("%s is also version %s for %s, with other contents; remove one of the two",
				offered[i].path, f.control.Version, f.control.Architecture)
			files[path] = f
		}
	}
	slices.SortStableFunc(offered, func(a, b file) int { return deb.CompareVersions(b.control.Version, a.control.Version) })
	return offered
}

// Watch scans at each interval until ctx ends, and calls changed when the offer
// changes. It polls because network and Kubernetes volumes give no reliable events.
func (c *Catalogue) Watch(ctx context.Context, interval time.Duration, changed func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	failing := false
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		differs, err := c.Scan()
		if err != nil && !failing {
			c.skipped(err)
		}
		failing = err != nil
		if differs {
			changed()
		}
	}
}

// Newest returns the highest version for an architecture, by Go's name for it, or nil.
func (c *Catalogue) Newest(architecture string) *onboardingv1.Package {
	return c.first(func(f file) bool { return f.runsOn(architecture) }).describe()
}

// Find returns a version's package for an architecture, or nil.
func (c *Catalogue) Find(version, architecture string) *onboardingv1.Package {
	return c.first(func(f file) bool { return deb.SameVersion(f.control.Version, version) && f.runsOn(architecture) }).describe()
}

// Versions returns that of each package.
func (c *Catalogue) Versions() (versions []string) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, f := range c.offered {
		versions = append(versions, f.control.Version)
	}
	return versions
}

// Open opens the package with a digest.
func (c *Catalogue) Open(sha256 string) (*os.File, error) {
	f := c.first(func(f file) bool { return f.sha256 == sha256 })
	if f == nil {
		return nil, ErrNotFound
	}
	opened, err := os.Open(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNotFound
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the sidecar package: %w", err)
	}
	if info, err := opened.Stat(); err != nil || !unchanged(f.info, info) {
		return nil, errors.Join(ErrNotFound, opened.Close())
	}
	return opened, nil
}

func (c *Catalogue) first(wanted func(file) bool) *file {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if i := slices.IndexFunc(c.offered, wanted); i >= 0 {
		return &c.offered[i]
	}
	return nil
}
