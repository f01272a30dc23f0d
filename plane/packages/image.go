package packages

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"mesh.internal/onboarding/api/deb"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/boot"
)

// proxyImage is the sidecar in one architecture of one image.
type proxyImage struct {
	registry                         *registry
	reference, version, architecture string
}

// image returns the injector's image, or for another version the same
// repository and variant under that version's tag.
func (r *registry) image(injected boot.Image, version, architecture string) (proxyImage, error) {
	if !slices.Contains(architectures(), architecture) {
		return proxyImage{}, fmt.Errorf("there is no sidecar for architecture %.20q; Istio builds amd64 and arm64", architecture)
	}
	if !deb.ValidVersion(version) {
		return proxyImage{}, fmt.Errorf("%.128q cannot be the version of a sidecar from %s; tag the image with one such as 1.28.2", version, injected.Reference)
	}
	reference := injected.Reference
	if version != injected.Version {
		reference, _, _ = strings.Cut(reference, "@")
		variant := ""
		if colon := strings.LastIndexByte(reference, ':'); colon > strings.LastIndexByte(reference, '/') {
			reference, variant = reference[:colon], strings.TrimPrefix(reference[colon+1:], injected.Version)
		}
		reference += ":" + version + variant
	}
	if _, err := name.ParseReference(reference); err != nil {
		return proxyImage{}, fmt.Errorf("%.300q is not the name of an image; correct the version, or the injector's hub and tag", reference)
	}
	return proxyImage{r, reference, version, architecture}, nil
}

func (p proxyImage) String() string {
	return fmt.Sprintf("sidecar %s for %s from %s", p.version, p.architecture, p.reference)
}

// fetch pulls what the tag was pinned to, and pins it if no replica has.
func (p proxyImage) fetch(ctx context.Context, into *cache) (*onboardingv1.Package, error) {
	agreed, pinned, err := p.readPin(ctx)
	if err != nil {
		return nil, err
	}
	if !pinned {
		pulled, err := p.pull(ctx, "", into)
		if err != nil {
			return nil, err
		}
		if agreed, err = p.writePin(ctx, pulled); err != nil {
			return nil, err
		}
	}
	f, cached := into.find(agreed.sha256)
	if !cached {
		if _, err := p.pull(ctx, agreed.manifest, into); err != nil {
			return nil, err
		}
		f, cached = into.find(agreed.sha256)
		if !cached {
			return nil, fmt.Errorf("it does not give the package with digest %s; %s", agreed.sha256, p.unpinning())
		}
	}
	into.compress(f)
	return f.describe(), nil
}

// pull packs the image with a manifest's digest, or with none the one that the reference names now.
func (p proxyImage) pull(ctx context.Context, manifest string, into *cache) (pin, error) {
	connections := newTransport(p.registry.roots)
	defer connections.CloseIdleConnections()
	found, err := p.get(ctx, manifest, connections)
	if err != nil {
		return pin{}, err
	}
	image, err := p.choose(found)
	if err != nil {
		return pin{}, err
	}
	digest, err := image.Digest()
	if err != nil {
		return pin{}, err
	}
	draft, err := into.draft()
	if err != nil {
		return pin{}, err
	}
	defer os.RemoveAll(draft) //nolint:errcheck // The next start takes what is left.
	if err := extract(image, draft); err != nil {
		return pin{}, withoutURL(err)
	}
	packed, err := pack(draft, p.version, p.architecture)
	if err != nil {
		return pin{}, err
	}
	// Hosts can download a package from the moment that it is added.
	into.compress(packed)
	return pin{digest.String(), packed.sha256}, into.add(packed)
}

// choose returns the image for the architecture. The client does not check that of a lone image.
func (p proxyImage) choose(found *remote.Descriptor) (v1.Image, error) {
	absent := fmt.Errorf("the image is not built for architecture %s; copy every architecture when you mirror it", p.architecture)
	matches := func(platform *v1.Platform) bool {
		return platform != nil && platform.OS == "linux" && platform.Architecture == p.architecture
	}
	if found.MediaType.IsIndex() {
		index, err := v1.ParseIndexManifest(bytes.NewReader(found.Manifest))
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(index.Manifests, func(child v1.Descriptor) bool { return matches(child.Platform) }) {
			return nil, absent
		}
	}
	image, err := found.Image()
	if err != nil {
		return nil, withoutURL(err)
	}
	config, err := image.ConfigFile()
	if err != nil {
		return nil, withoutURL(err)
	}
	if !matches(config.Platform()) {
		return nil, absent
	}
	return image, nil
}
