// Package packages holds the sidecars that hosts download. They come from a
// directory, from Istio's release packages, or out of the proxy image that the
// cluster gives to pods. Whatever the source, a host gets an istio-sidecar
// package and its digest.
package packages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"mesh.internal/onboarding/api/deb"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/kube"
)

const scanInterval = 2 * time.Second

// architectures are those that Istio builds. Debian, Go and OCI name them alike.
func architectures() []string { return []string{"amd64", "arm64"} }

// Sources says where sidecars come from. Its zero value offers none.
type Sources struct {
	// Dir holds packages.
	Dir      string
	Releases []Release
	// Image allows pulls of the injector's proxy image.
	Image bool
	// PullSecrets name Secrets in the plane's namespace.
	PullSecrets []string
	Mirrors     []Mirror
	// RootsFile holds PEM roots, beside the system's, by which to verify registries.
	RootsFile string
	// CacheDir keeps what is fetched. If empty, a temporary directory does.
	CacheDir string
}

// Repository is safe for concurrent use.
type Repository struct {
	sources   Sources
	catalogue *Catalogue
	fetcher   *fetcher
	registry  *registry
}

// New reads the directory, and fetches nothing until Run. The namespace is the plane's own.
func New(sources Sources, cluster kube.Cluster, namespace string, mesh *boot.Source, log *slog.Logger) (*Repository, error) {
	if err := checkDistinct(sources.Releases); err != nil {
		return nil, err
	}
	images, err := newRegistry(sources, cluster, namespace, mesh)
	if err != nil {
		return nil, err
	}
	r := &Repository{
		sources:   sources,
		catalogue: NewCatalogue(sources.Dir, func(err error) { log.Warn("a sidecar package is not offered", "error", err) }),
		registry:  images,
	}
	if _, err := r.catalogue.Scan(); err != nil {
		return nil, err
	}
	store := new(cache)
	if sources.Image || len(sources.Releases) > 0 {
		if store, err = openCache(sources.CacheDir, log); err != nil {
			return nil, fmt.Errorf("cannot use the sidecar cache: %w; give --sidecar-cache a writable directory", err)
		}
	}
	r.fetcher = newFetcher(store, log)
	return r, nil
}

// Run fetches packages and watches the directory until ctx ends. It calls
// changed when Find may have a new answer.
func (r *Repository) Run(ctx context.Context, changed func()) {
	var tasks sync.WaitGroup
	tasks.Go(func() { r.catalogue.Watch(ctx, scanInterval, changed) })
	r.fetcher.run(ctx, changed)
	tasks.Wait()
}

// Find returns the sidecar of a version, or with no version the default for an
// image, which is nil if no source has one. It never waits: a package that is
// still being fetched is an error until then.
//
// Which source answers depends only on the configuration and the directory, and
// not on what has been fetched, so that every replica gives the same answer.
func (r *Repository) Find(image boot.Image, version, architecture string) (*onboardingv1.Package, error) {
	wanted := cmp.Or(version, image.Version)
	if pkg := r.catalogue.Find(wanted, architecture); pkg != nil {
		return pkg, nil
	}
	releases := slices.DeleteFunc(slices.Clone(r.sources.Releases), func(release Release) bool { return release.Architecture != architecture })
	if i := slices.IndexFunc(releases, func(release Release) bool { return deb.SameVersion(release.Version, wanted) }); i >= 0 {
		return r.fetcher.get(releases[i])
	}
	if r.sources.Image && image.Reference != "" {
		source, err := r.registry.image(image, wanted, architecture)
		if err != nil {
			return nil, err
		}
		return r.fetcher.get(source)
	}
	if version != "" {
		return nil, r.missing(version, architecture)
	}
	newest := r.catalogue.Newest(architecture)
	if len(releases) > 0 {
		release := slices.MaxFunc(releases, func(a, b Release) int { return deb.CompareVersions(a.Version, b.Version) })
		if newest == nil || deb.CompareVersions(release.Version, newest.GetVersion()) > 0 {
			return r.fetcher.get(release)
		}
	}
	return newest, nil
}

func (r *Repository) missing(version, architecture string) error {
	const fix = "add its package to the plane's --sidecar-dir or --sidecar-release"
	for _, other := range architectures() {
		if r.catalogue.Find(version, other) != nil ||
			slices.ContainsFunc(r.sources.Releases, func(release Release) bool { return release.Version == version }) {
			return fmt.Errorf("the plane has sidecar %s, but not for architecture %.20q; %s", version, architecture, fix)
		}
	}
	offered := r.catalogue.Versions()
	for _, release := range r.sources.Releases {
		offered = append(offered, release.Version)
	}
	slices.SortFunc(offered, func(a, b string) int { return deb.CompareVersions(b, a) })
	offered = slices.Compact(offered)
	newest := cmp.Or(strings.Join(offered[:min(len(offered), 5)], ", "), "none")
	return fmt.Errorf("the plane has no sidecar of version %.128q (its newest: %s); correct the version, or %s", version, newest, fix)
}

// Open opens the package with a digest. If it is one that another replica
// named, or that the cache has dropped, a later call finds it.
func (r *Repository) Open(ctx context.Context, sha256 string) (*os.File, error) {
	if !digestPattern.MatchString(sha256) {
		return nil, ErrNotFound
	}
	file, err := r.catalogue.Open(sha256)
	if errors.Is(err, ErrNotFound) {
		file, err = r.fetcher.cache.open(sha256)
	}
	if !errors.Is(err, ErrNotFound) {
		return file, err
	}
	if i := slices.IndexFunc(r.sources.Releases, func(release Release) bool { return release.SHA256 == sha256 }); i >= 0 {
		r.fetcher.again(r.sources.Releases[i])
	} else if r.sources.Image {
		source, found, err := r.registry.imageOf(ctx, sha256)
		if err != nil {
			return nil, err
		}
		if found {
			r.fetcher.again(source)
		}
	}
	return nil, ErrNotFound
}

// OpenCompressed opens a Zstandard stream of a package that Open has found. Only those made from an image have one.
func (r *Repository) OpenCompressed(sha256 string) (*os.File, error) {
	if !digestPattern.MatchString(sha256) || r.fetcher.cache.dir == "" {
		return nil, ErrNotFound
	}
	return os.Open(r.fetcher.cache.path(sha256) + compressedSuffix)
}
