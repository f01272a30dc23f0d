// Package debtest builds Debian packages for tests, damaged ones included.
package debtest

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"mesh.internal/onboarding/api/deb"
)

// Package describes what to build.
type Package struct {
	deb.Control
	// Compression is "", ".gz", ".xz" or ".zst". Any other only names the archives.
	Compression string
	Files       []File
}

// File is a regular file, or a symbolic link if Link is set.
type File struct {
	Name, Content, Link string
	Mode                int64
}

// Sidecar returns an istio-sidecar package whose files each hold their name and the version.
func Sidecar(version, architecture string) Package {
	p := Package{Control: deb.Control{Package: deb.SidecarPackage, Version: version, Architecture: architecture}, Compression: ".gz"}
	for _, name := range []string{deb.PilotAgent, deb.Envoy, deb.BootstrapTemplate, "usr/local/bin/istio-start.sh"} {
		p.Files = append(p.Files, File{Name: "./" + name, Content: name + " " + version, Mode: 0o6777})
	}
	return p
}

// Bytes builds the package.
func (p Package) Bytes(t testing.TB) []byte {
	t.Helper()
	control := fmt.Sprintf("Package: %s\nVersion: %s\nArchitecture: %s\nDescription: a test\n Version: 0\n", p.Package, p.Version, p.Architecture)
	out := []byte("!<arch>\n")
	add := func(name string, content []byte) {
		out = fmt.Appendf(out, "%-16s%-12d%-6d%-6d%-8d%-10d`\n%s%s", name, 0, 0, 0, 100644, len(content), content, "\n"[:len(content)%2])
	}
	add("debian-binary", []byte("2.0\n"))
	add("control.tar"+p.Compression, p.archive(t, []File{{Name: "./control", Content: control}}))
	add("data.tar"+p.Compression, p.archive(t, p.Files))
	return out
}

func (p Package) archive(t testing.TB, files []File) []byte {
	t.Helper()
	var plain, packed bytes.Buffer
	entries := tar.NewWriter(&plain)
	var err error
	for _, file := range files {
		header := &tar.Header{Name: file.Name, Size: int64(len(file.Content)), Mode: cmp.Or(file.Mode, 0o644), Typeflag: tar.TypeReg}
		if file.Link != "" {
			header.Typeflag, header.Linkname = tar.TypeSymlink, file.Link
		}
		err = errors.Join(err, entries.WriteHeader(header))
		_, writeErr := io.WriteString(entries, file.Content)
		err = errors.Join(err, writeErr)
	}
	if err := errors.Join(err, entries.Close()); err != nil {
		t.Fatal(err)
	}
	var packer io.WriteCloser
	switch p.Compression {
	case ".gz":
		packer = gzip.NewWriter(&packed)
	case ".xz":
		packer, err = xz.NewWriter(&packed)
	case ".zst":
		packer, err = zstd.NewWriter(&packed)
	default:
		return plain.Bytes()
	}
	if err == nil {
		_, err = plain.WriteTo(packer)
	}
	if err != nil || packer.Close() != nil {
		t.Fatalf("cannot compress: %v", err)
	}
	return packed.Bytes()
}
