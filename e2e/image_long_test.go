//go:build long

package e2e

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"errors"
	"io"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"mesh.internal/onboarding/lab/programs"
)

// It is long because nothing else compiles the plane for a second architecture.
func TestLongMakeImageIsReproducibleForBothArchitectures(t *testing.T) {
	programs.Need(t, "make")
	first, second := cloneCheckout(t), cloneCheckout(t)
	const build = "make image VERSION=v1.2.3 >&2; cat dist/image/index.json"
	if index, again := runIn(t, first, build), runIn(t, second, "umask 077; export TZ=Asia/Tokyo; "+build); index != again {
		t.Errorf("two builds gave\n%s\nand\n%s", index, again)
	}
	index, err := layout.ImageIndexFromPath(filepath.Join(first, "dist/image"))
	programs.Check(t, err)
	programs.Check(t, validate.Index(index))
	listed, err := index.IndexManifest()
	programs.Check(t, err)
	missing := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}
	for _, entry := range listed.Manifests {
		image, err := index.Image(entry.Digest)
		programs.Check(t, err)
		files, architecture := filesOf(t, image), entry.Platform.Architecture
		plane, err := elf.NewFile(bytes.NewReader(files["usr/bin/onboarding-plane"]))
		programs.Check(t, err)
		if plane.Machine != missing[architecture] {
			t.Errorf("the image for %s has a plane for %s", architecture, plane.Machine)
		}
		delete(missing, architecture)
		for _, name := range []string{"amd64.deb", "amd64.rpm", "arm64.deb", "arm64.rpm"} {
			if len(files["usr/share/onboarding-plane/packages/onboarding-agent_1.2.3_"+name]) == 0 {
				t.Errorf("the image for %s lacks the agent's %s", architecture, name)
			}
		}
	}
	if len(missing) > 0 {
		t.Errorf("there is no image for %v", missing)
	}
}

func filesOf(t *testing.T, image v1.Image) map[string][]byte {
	flat := mutate.Extract(image)
	defer flat.Close()
	files := map[string][]byte{}
	for archive := tar.NewReader(flat); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		programs.Check(t, err)
		files[header.Name], err = io.ReadAll(archive)
		programs.Check(t, err)
	}
}
