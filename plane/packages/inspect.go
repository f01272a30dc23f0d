package packages

import (
	"context"
	"fmt"
	"slices"

	"mesh.internal/onboarding/api/deb"
	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/kube"
)

// Inspect says from where a plane with some sources would give a new amd64 host the sidecar of an
// image, without fetching it. It is for an operator's machine, which has none of the plane's files.
func Inspect(ctx context.Context, sources Sources, cluster kube.Cluster, namespace string, mesh *boot.Source, image boot.Image) (string, error) {
	const architecture = "amd64"
	if slices.ContainsFunc(sources.Releases, func(release Release) bool { return deb.SameVersion(release.Version, image.Version) }) {
		return "the release package of " + image.Version + ", whose URL was not tried", nil
	}
	switch {
	case sources.Image && image.Reference != "":
	case sources.Dir != "":
		return "a package in the plane's volume, which was not looked at; it should hold " + image.Version, nil
	case len(sources.Releases) > 0:
		return "", fmt.Errorf("no release package has the pods' version %q, so new hosts get the newest; add it to the chart's sidecarReleases", image.Version)
	default:
		return "", fmt.Errorf("the plane has no source, so each host needs istio-sidecar %s installed; set the chart's sidecarImage.enabled or sidecarReleases",
			image.Version)
	}
	images, err := newRegistry(sources, cluster, namespace, mesh)
	if err != nil {
		return "", err
	}
	source, err := images.image(image, image.Version, architecture)
	if err != nil {
		return "", err
	}
	pulled, pinned, err := source.readPin(ctx)
	if err != nil {
		return "", err
	}
	connections := newTransport(images.roots)
	defer connections.CloseIdleConnections()
	found, err := source.get(ctx, pulled.manifest, connections)
	if err == nil {
		_, err = source.choose(found)
	}
	switch {
	case err != nil && pinned:
		return "", fmt.Errorf("the plane has pulled %s before, but from this machine: %w", image.Reference, err)
	case err != nil:
		return "", fmt.Errorf("%s, tried from this machine: %w", image.Reference, err)
	}
	return images.mirrored(image.Reference), nil
}
