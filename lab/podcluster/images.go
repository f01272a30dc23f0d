package podcluster

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"testing/fstest"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"k8s.io/client-go/util/cert"

	"mesh.internal/onboarding/api/deb"
	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/debian"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/lab/sidecardeb"
)

const (
	istioHub   = Registry + "/istio"
	pauseImage = Registry + "/lab/pause:1"
	appImage   = Registry + "/lab/app:1"
)

func (c *Cluster) startRegistry(ctx context.Context) error {
	transport, err := c.registryTransport()
	if err != nil {
		return err
	}
	err = c.writeFiles(map[string]string{"registry.yaml": fmt.Sprintf(`
version: "0.1"
log: {level: error, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: %q}}
http: {addr: "%s:443", secret: lab, tls: {certificate: %q, key: %q}}`,
		c.path("registry"), nodeAddress, c.path(cluster.ServingCertificate), c.path(cluster.ServingKey))})
	if err != nil {
		return err
	}
	return c.startInNode(ctx, process.Spec{
		Name: "registry", Command: []string{"docker-registry", "serve", c.path("registry.yaml")},
		Ready: process.Answers(&http.Client{Transport: transport}, "https://"+Registry+"/v2/"),
	})
}

func (c *Cluster) registryTransport() (*http.Transport, error) {
	roots, err := cert.NewPoolFromBytes(c.Config.CAData)
	return &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true,
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return c.node.Dial(ctx, network, nodeAddress+":443")
		},
	}, err
}

// pushImages makes Istio's two images, with the official ones' names and paths, and the application's.
func (c *Cluster) pushImages(ctx context.Context) error {
	base, baseErr := baseLayer(ctx)
	sidecar, sidecarErr := sidecardeb.Standard(ctx, "")
	istiod, istiodErr := programs.Find(ctx, "pilot-discovery")
	transport, transportErr := c.registryTransport()
	if err := errors.Join(baseErr, sidecarErr, istiodErr, transportErr); err != nil {
		return err
	}
	const istiodPath, appPath = "usr/local/bin/pilot-discovery", "usr/local/bin/app"
	for tagged, spec := range map[string]struct {
		entrypoint []string
		user       string
		files      map[string]string
	}{
		pauseImage: {entrypoint: []string{"sleep", "infinity"}},
		appImage:   {files: map[string]string{appPath: c.path(appFile)}},
		istioHub + "/pilot:" + cluster.IstioVersion: {entrypoint: []string{"/" + istiodPath}, user: "1337:1337", files: map[string]string{istiodPath: istiod}},
		istioHub + "/proxyv2:" + cluster.IstioVersion: {entrypoint: []string{"/" + deb.PilotAgent}, files: map[string]string{
			deb.PilotAgent: sidecar.PilotAgent, deb.Envoy: sidecar.Envoy, deb.BootstrapTemplate: sidecar.Template,
		}},
	} {
		own, err := filesLayer(spec.files)
		if err != nil {
			return err
		}
		image, err := newImage(v1.Config{Entrypoint: spec.entrypoint, User: spec.user, Env: []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin"}}, base, own)
		if err != nil {
			return err
		}
		tag, err := name.NewTag(tagged)
		if err != nil {
			return err
		}
		if err := remote.Write(tag, image, remote.WithContext(ctx), remote.WithTransport(transport)); err != nil {
			return err
		}
		// The next image takes the base from this one, and does not upload it again.
		base = &remote.MountableLayer{Layer: base, Reference: tag}
	}
	return c.Current.push(ctx, c)
}

func newImage(config v1.Config, layers ...v1.Layer) (v1.Image, error) {
	blank := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(blank, &v1.ConfigFile{OS: "linux", Architecture: architecture, RootFS: v1.RootFS{Type: "layers"}, Config: config})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layers...)
}

// Layers are not compressed, since that would take longer than all the rest of a start.
func baseLayer(ctx context.Context) (v1.Layer, error) {
	root, err := debian.Root{Purpose: "containers", Packages: "curl,nftables,redis-server"}.Build(ctx)
	if err != nil {
		return nil, err
	}
	archive, err := exec.CommandContext(ctx, "tar", "--create", "--numeric-owner", "--exclude=./dev/*", "--exclude=./usr/share/locale", "--directory", root, ".").Output()
	if err != nil {
		return nil, fmt.Errorf("cannot pack %s: %w", root, err)
	}
	return static.NewLayer(archive, types.OCIUncompressedLayer), nil
}

// filesLayer holds files of this machine, by their names in the image.
func filesLayer(sources map[string]string) (v1.Layer, error) {
	files := fstest.MapFS{}
	for path, source := range sources {
		content, err := os.ReadFile(source)
		if err != nil {
			return nil, err
		}
		files[path] = &fstest.MapFile{Data: content, Mode: 0o755}
	}
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	err := errors.Join(writer.AddFS(files), writer.Close())
	return static.NewLayer(archive.Bytes(), types.OCIUncompressedLayer), err
}
