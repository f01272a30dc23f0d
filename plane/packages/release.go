package packages

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mesh.internal/onboarding/api/deb"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// Release is an istio-sidecar package at a URL. Its digest is all that is trusted.
type Release struct {
	Version, Architecture, SHA256, URL string
}

// ParseRelease reads VERSION,ARCHITECTURE,SHA256,URL. Its errors never repeat
// the text, as a URL may hold a secret.
func ParseRelease(text string) (Release, error) {
	parts := strings.SplitN(text, ",", 4)
	if len(parts) != 4 {
		return Release{}, errors.New("write it as VERSION,ARCHITECTURE,SHA256,URL")
	}
	release := Release{parts[0], parts[1], strings.ToLower(strings.TrimPrefix(parts[2], "sha256:")), parts[3]}
	switch address, err := url.Parse(release.URL); {
	case !deb.ValidVersion(release.Version):
		return Release{}, errors.New("its version is not one such as 1.28.2")
	case !slices.Contains(architectures(), release.Architecture):
		return Release{}, errors.New("its architecture is not amd64 or arm64")
	case !digestPattern.MatchString(release.SHA256):
		return Release{}, errors.New("its digest is not the 64 hexadecimal digits that sha256sum prints")
	case err != nil || address.Scheme != "https" && address.Scheme != "http" || address.Host == "":
		return Release{}, errors.New("its URL is not an https:// or http:// one")
	}
	return release, nil
}

func checkDistinct(releases []Release) error {
	for i, a := range releases {
		if slices.ContainsFunc(releases[:i], func(b Release) bool { return a.Version == b.Version && a.Architecture == b.Architecture }) {
			return fmt.Errorf("two releases are sidecar %s for %s; remove one of them", a.Version, a.Architecture)
		}
	}
	return nil
}

func (r Release) String() string {
	public := new(url.URL)
	if address, err := url.Parse(r.URL); err == nil {
		public.Scheme, public.Host, public.Path = address.Scheme, address.Host, address.Path
	}
	return fmt.Sprintf("sidecar %s for %s from %s", r.Version, r.Architecture, public)
}

func (r Release) fetch(ctx context.Context, into *cache) (*onboardingv1.Package, error) {
	f, cached := into.find(r.SHA256)
	if !cached {
		draft, err := into.draft()
		if err != nil {
			return nil, err
		}
		defer os.RemoveAll(draft) //nolint:errcheck // The next start takes what is left.
		path := filepath.Join(draft, "download")
		if err := r.download(ctx, path); err != nil {
			return nil, err
		}
		f = examine(path, file{})
		if f.problem != "" {
			return nil, errors.New(f.problem)
		}
		if err := into.add(f); err != nil {
			return nil, err
		}
	}
	if !deb.SameVersion(f.control.Version, r.Version) || !f.runsOn(r.Architecture) {
		return nil, fmt.Errorf("it is version %s for %.20s; correct the plane's --sidecar-release", f.control.Version, f.control.Architecture)
	}
	return f.describe(), nil
}

func (r Release) download(ctx context.Context, path string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.URL, nil)
	if err != nil {
		return withoutURL(err)
	}
	transport := newTransport(nil)
	defer transport.CloseIdleConnections()
	response, err := (&http.Client{Transport: transport}).Do(request)
	if err != nil {
		return fmt.Errorf("%w; check the URL, and the plane's route to it", withoutURL(err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the server answers %s; check the URL", response.Status)
	}
	digest := sha256.New()
	if err := save(path, io.TeeReader(response.Body, digest)); err != nil {
		return err
	}
	if got := hex.EncodeToString(digest.Sum(nil)); got != r.SHA256 {
		return fmt.Errorf("its digest is %s, not %s; check the URL and the digest in the plane's --sidecar-release", got, r.SHA256)
	}
	return nil
}
