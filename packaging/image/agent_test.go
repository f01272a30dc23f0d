package main

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"mesh.internal/onboarding/api/deb"
	"mesh.internal/onboarding/api/deb/debtest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAgentImageHasTheCLibraryAndLittleElse(t *testing.T) {
	dir := t.TempDir()
	args := []string{"agent", dir + "/image", "v1", dir, "amd64=" + dir + "/agent"}
	if err := run(args); err == nil || !strings.Contains(err.Error(), "run `make agent-image`") {
		t.Errorf("with no library: %v", err)
	}
	library := debtest.Package{Control: deb.Control{Package: "libc6", Version: "2.36", Architecture: "amd64"}, Files: []debtest.File{
		{Name: "./lib/gnu/ld.so", Content: "loader", Mode: 0o4755}, {Name: "./lib64/ld.so", Link: "/lib/gnu/ld.so"},
		{Name: "./usr/share/doc/libc6/copyright", Content: "LGPL"}, {Name: "./usr/lib/gconv/BIG5.so", Content: "large"},
	}}
	check(t, errors.Join(os.Mkdir(dir+"/amd64", 0o755), os.WriteFile(dir+"/amd64/libc6.deb", library.Bytes(t), 0o600), os.WriteFile(dir+"/agent", nil, 0o600)))
	check(t, run(args))

	index, err := layout.ImageIndexFromPath(filepath.Join(dir, "image"))
	check(t, err)
	listed, err := index.IndexManifest()
	check(t, err)
	image, err := index.Image(listed.Manifests[0].Digest)
	check(t, err)
	flat := mutate.Extract(image)
	defer flat.Close()
	got := map[string]string{}
	for archive := tar.NewReader(flat); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		check(t, err)
		got[header.Name] = header.FileInfo().Mode().String() + header.Linkname
	}
	for name, want := range map[string]string{
		agentPath: "-rwxr-xr-x", "lib/gnu/ld.so": "-rwxr-xr-x", "lib64/ld.so": "Lrwxrwxrwx/lib/gnu/ld.so", "usr/share/doc/libc6/copyright": "-rw-r--r--",
		statusDir + "libc6": "-rw-r--r--", "tmp": "dtrwxrwxrwx", "var/lib/onboarding-agent": "drwxr-xr-x", "usr/lib/gconv/BIG5.so": "",
	} {
		if got[name] != want {
			t.Errorf("%s is %q, want %q", name, got[name], want)
		}
	}
}
