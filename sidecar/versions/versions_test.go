package versions_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"mesh.internal/onboarding/api/deb"
	"mesh.internal/onboarding/api/deb/debtest"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/versions"
)

func describe(version string, content []byte) *onboardingv1.Package {
	return &onboardingv1.Package{Version: version, Sha256: fmt.Sprintf("%x", sha256.Sum256(content)), Size: int64(len(content))}
}

func serve(content []byte) versions.Opener {
	return func(_ context.Context, offset int64) (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(content[offset:])), nil
	}
}

func mustInstall(t *testing.T, store *versions.Store, p debtest.Package) (*onboardingv1.Package, versions.Sidecar) {
	t.Helper()
	content := p.Bytes(t)
	pkg := describe(p.Version, content)
	sidecar, err := store.Install(t.Context(), pkg, serve(content))
	if err != nil {
		t.Fatal(err)
	}
	return pkg, sidecar
}

// snapshot gives the mode and content of every file under dir but the downloads.
func snapshot(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	err := filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() && !strings.HasSuffix(path, ".download") {
			content, _ := os.ReadFile(path)
			files[path] = fmt.Sprint(info.Mode(), " ", string(content))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func TestInstallUnpacksThreeFilesWithPlainModes(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	for _, compression := range []string{"", ".gz", ".xz", ".zst"} {
		dir := t.TempDir()
		store, p := versions.NewStore(dir), debtest.Sidecar("1.28.0", "amd64")
		p.Compression = compression
		pkg, sidecar := mustInstall(t, store, p)
		want := map[string]string{
			sidecar.PilotAgent:        "-rwxr-xr-x " + deb.PilotAgent + " 1.28.0",
			sidecar.Envoy:             "-rwxr-xr-x " + deb.Envoy + " 1.28.0",
			sidecar.BootstrapTemplate: "-rw-r--r-- " + deb.BootstrapTemplate + " 1.28.0",
		}
		if got := snapshot(t, dir); !maps.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", compression, got, want)
		}
		if again, err := store.Install(t.Context(), pkg, nil); again != sidecar || err != nil {
			t.Errorf("a second install gave %+v, %v", again, err)
		}
		if err := os.Remove(sidecar.Envoy); err != nil {
			t.Fatal(err)
		}
		mustInstall(t, store, p)
		if !maps.Equal(snapshot(t, dir), want) {
			t.Error("a lost file did not come back")
		}
	}
}

func TestFailureLeavesTheInstalledVersionUntouched(t *testing.T) {
	with := func(change func(*debtest.Package)) []byte {
		p := debtest.Sidecar("2", "amd64")
		change(&p)
		return p.Bytes(t)
	}
	good := with(func(*debtest.Package) {})
	for want, c := range map[string]struct {
		version       string
		named, served []byte
		hopeless      bool
	}{
		"has digest":         {version: "2", named: good, served: bytes.Repeat([]byte("x"), len(good))},
		"stopped after 100":  {version: "2", named: good, served: good[:100]},
		"malformed":          {version: "../2", named: good, hopeless: true},
		"not a Debian":       {version: "2", named: []byte("text"), hopeless: true},
		"leads out":          {version: "2", hopeless: true, named: with(func(p *debtest.Package) { p.Files[3].Name = "../../escaped" })},
		"not a regular file": {version: "2", hopeless: true, named: with(func(p *debtest.Package) { p.Files[1] = debtest.File{Name: deb.Envoy, Link: "/bin/sh"} })},
		"twice":              {version: "2", hopeless: true, named: with(func(p *debtest.Package) { p.Files[3].Name = deb.Envoy })},
		"lacks " + deb.Envoy: {version: "2", hopeless: true, named: with(func(p *debtest.Package) { p.Files[1].Name = "other" })},
	} {
		root := t.TempDir()
		store := versions.NewStore(filepath.Join(root, "state", "versions"))
		mustInstall(t, store, debtest.Sidecar("1", "amd64"))
		before, pkg := snapshot(t, root), describe(c.version, c.named)
		if c.served == nil {
			c.served = c.named
		}
		_, err := store.Install(t.Context(), pkg, serve(c.served))
		if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, versions.ErrBadPackage) != c.hopeless {
			t.Errorf("got %v, want %q", err, want)
		}
		if _, found := store.Lookup(pkg); found || !maps.Equal(snapshot(t, root), before) {
			t.Errorf("%s: the store changed", want)
		}
		if _, err := store.Install(t.Context(), describe("2", good), serve(good)); err != nil {
			t.Errorf("%s: the next install gave %v", want, err)
		}
	}
}

func TestDownloadResumesAfterARestart(t *testing.T) {
	dir, content := t.TempDir(), debtest.Sidecar("1", "amd64").Bytes(t)
	var offsets []int64
	var err error
	for _, end := range []int{100, 250, len(content)} {
		_, err = versions.NewStore(dir).Install(t.Context(), describe("1", content), func(ctx context.Context, offset int64) (io.ReadCloser, error) {
			offsets = append(offsets, offset)
			return serve(content[:end])(ctx, offset)
		})
	}
	if err != nil || !slices.Equal(offsets, []int64{0, 100, 250}) {
		t.Errorf("asked from %v and got %v", offsets, err)
	}
}

func TestFullDisk(t *testing.T) {
	dir := t.TempDir()
	// The thread is never unlocked, so its mounts end with the test.
	runtime.LockOSThread()
	if err := syscall.Unshare(syscall.CLONE_NEWNS); err != nil && os.Getenv("CI") != "true" {
		t.Skipf("a mount namespace needs root: %v", err)
	} else if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""), syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=1m")); err != nil {
		t.Fatal(err)
	}
	defer syscall.Unmount(dir, syscall.MNT_DETACH) //nolint:errcheck // Removing the directory would fail instead.
	store := versions.NewStore(filepath.Join(dir, "versions"))
	mustInstall(t, store, debtest.Sidecar("1", "amd64"))
	before := snapshot(t, dir)
	noise := make([]byte, 2<<20)
	_, _ = rand.Read(noise)
	for name, c := range map[string]struct{ envoy, neighbour []byte }{
		"before the download": {envoy: noise},
		"while unpacking":     {envoy: make([]byte, 2<<20)},
		"during the download": {envoy: noise[:300<<10], neighbour: noise[:900<<10]},
	} {
		p := debtest.Sidecar("2", "amd64")
		p.Files[1].Content = string(c.envoy)
		content, neighbour := p.Bytes(t), filepath.Join(dir, "neighbour")
		_, err := store.Install(t.Context(), describe("2", content), func(ctx context.Context, offset int64) (io.ReadCloser, error) {
			if err := os.WriteFile(neighbour, c.neighbour, 0o600); err != nil {
				t.Fatal(err)
			}
			return serve(content)(ctx, offset)
		})
		_ = os.Remove(neighbour)
		if !errors.Is(err, syscall.ENOSPC) || errors.Is(err, versions.ErrBadPackage) || !strings.Contains(err.Error(), "free some space") {
			t.Errorf("%s: got %v", name, err)
		}
		if left, _ := os.ReadDir(filepath.Join(dir, "versions")); len(left) != 1 || !maps.Equal(snapshot(t, dir), before) {
			t.Errorf("%s: the store holds %v", name, left)
		}
	}
}

func TestPrune(t *testing.T) {
	dir := t.TempDir()
	store := versions.NewStore(dir)
	mustInstall(t, store, debtest.Sidecar("1", "amd64"))
	kept, _ := mustInstall(t, store, debtest.Sidecar("2", "amd64"))
	coming := describe("3", []byte("abc"))
	for _, pkg := range []*onboardingv1.Package{coming, describe("4", []byte("abc"))} {
		_, _ = store.Install(t.Context(), pkg, serve([]byte("a")))
	}
	if err := store.Prune(kept, nil, coming); err != nil {
		t.Fatal(err)
	}
	if left, _ := os.ReadDir(dir); len(left) != 2 || left[0].Name()[0] != '2' || left[1].Name()[0] != '3' {
		t.Errorf("left %v", left)
	}
}

func TestInstalled(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o022))
	root := t.TempDir()
	if _, err := versions.Installed(t.Context(), root); !errors.Is(err, versions.ErrNotInstalled) {
		t.Errorf("an empty root gave %v", err)
	}
	write := func(name, content string) {
		path := filepath.Join(root, name)
		if err := errors.Join(os.Chmod(filepath.Dir(root), 0o755), os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o755)); err != nil {
			t.Fatal(err)
		}
	}
	write(deb.Envoy, "")
	write(deb.BootstrapTemplate, "")
	write(deb.PilotAgent, "#!/bin/sh\n"+`test "$(/usr/bin/id -u)" != 0 && echo '{"clientVersion": {"version": "1.27.1"}}'`)
	for status, want := range map[string]string{"deinstall ok config-files": "1.27.1", "hold ok installed": "1.28.2"} {
		write("var/lib/dpkg/status", "Package: a\nStatus: install ok installed\nVersion: 1\n\nPackage: istio-sidecar\nStatus: "+status+"\nVersion: 1.28.2\n")
		if got, err := versions.Installed(t.Context(), root); err != nil || got.Version != want {
			t.Errorf("with status %s got %+v, %v", status, got, err)
		}
	}
}
