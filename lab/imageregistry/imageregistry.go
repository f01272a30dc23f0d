// Package imageregistry runs CNCF Distribution, a real container registry, on
// loopback, and pushes proxy images to it.
package imageregistry

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/bcrypt"

	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
)

// The one account, without which the registry serves nothing.
const (
	user     = "puller"
	Password = "registry-password"
)

// Registry keeps its address and its images when it is started again.
type Registry struct {
	*process.Process
	Address string
	storage string
}

// Start runs a registry until the group ends.
func Start(t testing.TB, group *process.Group) *Registry {
	t.Helper()
	program := programs.Need(t, "docker-registry")
	address, err := group.Address()
	programs.Check(t, err)
	hash, err := bcrypt.GenerateFromPassword([]byte(Password), bcrypt.MinCost)
	programs.Check(t, err)
	r := &Registry{Address: address, storage: filepath.Join(group.Dir, "images")}
	accounts, config := filepath.Join(group.Dir, "htpasswd"), filepath.Join(group.Dir, "registry.yaml")
	programs.Check(t, os.WriteFile(accounts, fmt.Appendf(nil, "%s:%s\n", user, hash), 0o600))
	programs.Check(t, os.WriteFile(config, fmt.Appendf(nil, `
version: "0.1"
log: {level: warn, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: %q}}
http: {addr: %q, secret: lab}
auth: {htpasswd: {realm: lab, path: %q}}`, r.storage, address, accounts), 0o600))
	r.Process, err = group.Start(t.Context(), process.Spec{
		Name: "registry", Command: []string{program, "serve", config},
		Ready: func(ctx context.Context) error {
			_, err := process.Fetch(ctx, http.DefaultClient, http.MethodGet, "http://"+address+"/")
			return err
		},
	})
	programs.Check(t, err)
	return r
}

// PullSecret is the manifest of a Secret for the registry.
func (r *Registry) PullSecret(name, password string) string {
	config := fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, r.Address, base64.StdEncoding.EncodeToString([]byte(user+":"+password)))
	return fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: %q}, type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: %q}}`, name, config)
}

// File is a regular file, or a symbolic link if Link is set.
type File struct {
	Name, Link string
	Content    []byte
}

// Image returns an image with a layer for each file, the first at the bottom.
func Image(t testing.TB, architecture string, files ...File) v1.Image {
	t.Helper()
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: architecture})
	programs.Check(t, err)
	for _, file := range files {
		header := &tar.Header{Name: file.Name, Mode: 0o755, Size: int64(len(file.Content))}
		if file.Link != "" {
			header.Typeflag, header.Linkname = tar.TypeSymlink, file.Link
		}
		var layer bytes.Buffer
		// Compressing the real pilot-agent would take long under the race detector.
		packer, err := gzip.NewWriterLevel(&layer, gzip.NoCompression)
		programs.Check(t, err)
		entries := tar.NewWriter(packer)
		programs.Check(t, entries.WriteHeader(header))
		_, err = entries.Write(file.Content)
		programs.Check(t, err)
		programs.Check(t, entries.Close())
		programs.Check(t, packer.Close())
		image, err = mutate.AppendLayers(image, static.NewLayer(layer.Bytes(), types.DockerLayer))
		programs.Check(t, err)
	}
	return image
}

// Push puts one image, or an index of several, under a name such as istio/proxyv2:1.28.2.
func (r *Registry) Push(t testing.TB, tagged string, images ...v1.Image) {
	t.Helper()
	reference, err := name.ParseReference(r.Address + "/" + tagged)
	programs.Check(t, err)
	var pushed remote.Taggable = images[0]
	if len(images) > 1 {
		var index v1.ImageIndex = empty.Index
		for _, image := range images {
			config, err := image.ConfigFile()
			programs.Check(t, err)
			index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
		}
		pushed = index
	}
	programs.Check(t, remote.Push(reference, pushed, remote.WithContext(t.Context()), remote.WithAuth(&authn.Basic{Username: user, Password: Password})))
}

// Blob is the file in which the registry keeps a layer or a manifest.
func (r *Registry) Blob(digest v1.Hash) string {
	return filepath.Join(r.storage, "docker/registry/v2/blobs", digest.Algorithm, digest.Hex[:2], digest.Hex, "data")
}
