package deb_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mesh.internal/onboarding/api/deb"
	"mesh.internal/onboarding/api/deb/debtest"
)

func needProgram(t *testing.T, name string) {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
}

func contents(pkg []byte) (map[string]string, error) {
	files := map[string]string{}
	return files, deb.WalkData(bytes.NewReader(pkg), func(name string, _ *tar.Header, content io.Reader) error {
		text, err := io.ReadAll(io.LimitReader(content, 1<<10))
		files[name] = string(text)
		return err
	})
}

func TestReadsWhatDpkgBuilds(t *testing.T) {
	needProgram(t, "dpkg-deb")
	root := t.TempDir()
	control := "Package: istio-sidecar\nVersion: 1.28.2\nArchitecture: arm64\nMaintainer: none\nDescription: a test\n Version: 9\n"
	if err := errors.Join(os.Mkdir(root+"/DEBIAN", 0o755), os.WriteFile(root+"/DEBIAN/control", []byte(control), 0o644), os.WriteFile(root+"/file", []byte("odd"), 0o644)); err != nil {
		t.Fatal(err)
	}
	for _, compression := range []string{"none", "gzip", "xz", "zstd"} {
		path := filepath.Join(t.TempDir(), "a.deb")
		if out, err := exec.Command("dpkg-deb", "--root-owner-group", "-Z"+compression, "--build", root, path).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		pkg, _ := os.ReadFile(path)
		if got, err := deb.ReadControl(bytes.NewReader(pkg)); err != nil || got != (deb.Control{Package: "istio-sidecar", Version: "1.28.2", Architecture: "arm64"}) {
			t.Errorf("%s: got %+v, %v", compression, got, err)
		}
		if files, err := contents(pkg); err != nil || files["file"] != "odd" {
			t.Errorf("%s: got %q, %v", compression, files, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	good := debtest.Sidecar("1", "amd64").Bytes(t)
	for want, pkg := range map[string][]byte{
		"not a Debian package":     []byte("<html>not found</html>"),
		"ends before its data.tar": good[:100],
		"unexpected EOF":           good[:len(good)-6],
		"repack it":                debtest.Package{Compression: ".bz2"}.Bytes(t),
		`"a/../../b" leads out`:    debtest.Package{Files: []debtest.File{{Name: "a/../../b"}}}.Bytes(t),
		`"/etc/b" leads out`:       debtest.Package{Files: []debtest.File{{Name: "/etc/b"}}}.Bytes(t),
		"more than 10000 entries":  debtest.Package{Files: slices.Repeat([]debtest.File{{Name: "a"}}, 10_001)}.Bytes(t),
	} {
		if _, err := contents(pkg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	for version, want := range map[string]string{"../1": "not a package version", "1\n" + strings.Repeat("A: b\n", 4<<20): "larger than 16 MiB"} {
		if _, err := deb.ReadControl(bytes.NewReader(debtest.Sidecar(version, "amd64").Bytes(t))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestVersionOrder(t *testing.T) {
	rising := []string{"1.9.0", "1.10.0~a", "1.10.0-alpha.2", "1.10.0-beta.1", "1.10.0-rc.0", "1.10.0", "1.10.0-2", "1.10.0-10", "1.10.0a", "1.10.0+b", "1.10.1", "1:0.1"}
	for i, a := range rising {
		for j, b := range rising {
			if got := deb.CompareVersions(a, b); (got < 0) != (i < j) || (got == 0) != (i == j) {
				t.Errorf("comparing %s with %s gave %d", a, b, got)
			}
		}
	}
}

func FuzzPackage(f *testing.F) {
	for _, compression := range []string{"", ".gz", ".xz", ".zst"} {
		p := debtest.Sidecar("1.28.0", "amd64")
		p.Compression = compression
		f.Add(p.Bytes(f))
	}
	f.Fuzz(func(t *testing.T, pkg []byte) {
		if control, err := deb.ReadControl(bytes.NewReader(pkg)); err == nil && strings.ContainsAny(control.Version, "/\n\x00") {
			t.Errorf("accepted version %q", control.Version)
		}
		files, _ := contents(pkg)
		for name := range files {
			if !strings.HasPrefix(filepath.Join("/root", name)+"/", "/root/") {
				t.Errorf("visited %q", name)
			}
		}
	})
}
