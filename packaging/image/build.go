package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing/fstest"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

const (
	planePath    = "usr/bin/onboarding-plane"
	packagesPath = "usr/share/onboarding-plane/packages/"
	rootsPath    = "etc/ssl/certs/ca-certificates.crt"
)

func build(dir, version, packages string, planes []string) error {
	shared, err := sharedLayer(packages)
	if err != nil {
		return err
	}
	return writeIndex(dir, planes, func(architecture, binary string) (v1.Image, error) {
		return newImage(architecture, version, planePath, binary, shared, v1.Config{
			User: "65532:65532", ExposedPorts: map[string]struct{}{"15443/tcp": {}, "9082/tcp": {}},
		})
	})
}

// writeIndex writes a layout with an image for each ARCH=BINARY.
func writeIndex(dir string, binaries []string, imageOf func(architecture, binary string) (v1.Image, error)) error {
	var index v1.ImageIndex = empty.Index
	for _, pair := range binaries {
		architecture, binary, _ := strings.Cut(pair, "=")
		image, err := imageOf(architecture, binary)
		if err != nil {
			return err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: architecture}},
		})
	}
	// An earlier image's blobs would stay for ever.
	if err := os.RemoveAll(filepath.Join(dir, "blobs")); err != nil {
		return err
	}
	_, err := layout.Write(dir, index)
	return err
}

// wrap copies a layout as one whose only entry is the index of all its images, which is what skopeo and podman expect of an archive.
func wrap(from, to string) error {
	index, err := layout.ImageIndexFromPath(from)
	if err == nil {
		_, err = layout.Write(to, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: index}))
	}
	return err
}

// sharedLayer holds what is the same for every architecture.
func sharedLayer(packages string) (v1.Layer, error) {
	files := fstest.MapFS{rootsPath: {Data: publicRoots(), Mode: 0o644}}
	paths, err := filepath.Glob(filepath.Join(packages, "onboarding-agent_*"))
	if err != nil || len(paths) == 0 {
		return nil, fmt.Errorf("%s holds no package of the agent; run `make packages` first", packages)
	}
	dir := os.DirFS(packages)
	// Only a release has the files of a repository.
	for _, pattern := range []string{"onboarding-agent[_.]*", "SHA256SUMS*", "InRelease", "Packages", "repodata/*"} {
		names, _ := fs.Glob(dir, pattern)
		for _, name := range names {
			content, err := fs.ReadFile(dir, name)
			if err != nil {
				return nil, err
			}
			files[packagesPath+name] = &fstest.MapFile{Data: content, Mode: 0o644}
		}
	}
	return newLayer(files)
}

// publicRoots are for registries, the clouds' APIs and OIDC issuers. They are
// Mozilla's list as go.mod pins it, since this machine's would differ from another's.
func publicRoots() (text []byte) {
	for root := range bundle.Roots() {
		// A PEM file cannot say that a root is trusted only up to some date.
		if root.Constraint == nil {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}

// newImage puts a binary at a path, above a layer, and makes it the entry point.
func newImage(architecture, version, path, binary string, below v1.Layer, config v1.Config) (v1.Image, error) {
	content, err := os.ReadFile(binary)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s for %s: %w", filepath.Base(path), architecture, err)
	}
	own, err := newLayer(fstest.MapFS{path: {Data: content, Mode: 0o755}})
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	config.Entrypoint = []string{"/" + path}
	config.Labels = map[string]string{"org.opencontainers.image.version": version, "org.opencontainers.image.licenses": "Apache-2.0"}
	image, err := mutate.ConfigFile(base, &v1.ConfigFile{OS: "linux", Architecture: architecture, RootFS: v1.RootFS{Type: "layers"}, Config: config})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, below, own)
}

// newLayer packs files in order of their names, with no time and no owner but root.
func newLayer(files fstest.MapFS) (v1.Layer, error) {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	err := fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
		file := files[path]
		switch {
		case err != nil || path == ".":
			return err
		case entry.IsDir() && file != nil && file.Mode&fs.ModeSticky != 0:
			return archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: path + "/", Mode: 0o1777})
		case entry.IsDir():
			return archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: path + "/", Mode: 0o755})
		case entry.Type() == fs.ModeSymlink:
			return archive.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: path, Linkname: string(file.Data), Mode: 0o777})
		}
		if err := archive.WriteHeader(&tar.Header{Name: path, Mode: int64(file.Mode), Size: int64(len(file.Data))}); err != nil {
			return err
		}
		_, err = archive.Write(file.Data)
		return err
	})
	if err := errors.Join(err, archive.Close(), compressor.Close()); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
}
