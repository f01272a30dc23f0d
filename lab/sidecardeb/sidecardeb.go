// Package sidecardeb builds a package with the layout of Istio's
// istio-sidecar .deb, around the real pilot-agent and a real Envoy.
package sidecardeb

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing/fstest"

	"mesh.internal/onboarding/lab/programs"
)

// Contents names a package's version and the files that go into it.
type Contents struct {
	Version                           string
	PilotAgent, Envoy, Template, Init string
	// Architecture is what the package claims. The default is this machine's.
	Architecture string
}

// Standard returns the lab's usual contents.
func Standard(ctx context.Context, version string) (Contents, error) {
	source, err := programs.IstioSource(ctx)
	if err != nil {
		return Contents{}, err
	}
	contents := Contents{
		Version:  version,
		Template: filepath.Join(source, "tools/packaging/common/envoy_bootstrap.json"),
		Init:     filepath.Join(source, "tools/packaging/common/istio-start.sh"),
	}
	if contents.PilotAgent, err = programs.Find(ctx, "pilot-agent"); err != nil {
		return Contents{}, err
	}
	contents.Envoy, err = programs.Find(ctx, "envoy")
	return contents, err
}

// Build returns the path of the package, alone in a directory under .lab. It
// is built once for each contents, and is not compressed, so it unpacks fast.
func Build(ctx context.Context, contents Contents) (string, error) {
	checkout, err := programs.Checkout()
	if err != nil {
		return "", err
	}
	contents.Architecture = cmp.Or(contents.Architecture, runtime.GOARCH)
	data, digest := fstest.MapFS{}, sha256.New()
	for _, file := range []struct {
		name, source string
		mode         fs.FileMode
	}{
		{"usr/local/bin/pilot-agent", contents.PilotAgent, 0o755},
		{"usr/local/bin/envoy", contents.Envoy, 0o755},
		{"usr/local/bin/istio-start.sh", contents.Init, 0o755},
		{"var/lib/istio/envoy/envoy_bootstrap_tmpl.json", contents.Template, 0o644},
	} {
		content, err := os.ReadFile(file.source)
		if err != nil {
			return "", fmt.Errorf("cannot build the sidecar package: %w", err)
		}
		digest.Write(content)
		data[file.name] = &fstest.MapFile{Data: content, Mode: file.mode}
	}
	dir := filepath.Join(checkout, ".lab", "sidecars", fmt.Sprintf("%s-%s-%x", contents.Version, contents.Architecture, digest.Sum(nil)[:6]))
	path := filepath.Join(dir, fmt.Sprintf("istio-sidecar_%s_%s.deb", contents.Version, contents.Architecture))
	return path, programs.Once(ctx, dir, "packing the sidecar", func(draft string) error {
		deb, err := pack(contents.Version, contents.Architecture, data)
		if err != nil {
			return fmt.Errorf("cannot build the sidecar package: %w", err)
		}
		return os.CopyFS(draft, fstest.MapFS{filepath.Base(path): {Data: deb}})
	})
}

func pack(version, architecture string, data fs.FS) ([]byte, error) {
	control, err := archive(fstest.MapFS{"control": {Mode: 0o644, Data: fmt.Appendf(nil,
		"Package: istio-sidecar\nVersion: %s\nArchitecture: %s\nMaintainer: the onboarding lab\nDescription: Istio's sidecar, for tests\n",
		version, architecture)}})
	if err != nil {
		return nil, err
	}
	files, err := archive(data)
	if err != nil {
		return nil, err
	}
	// A tar's size is even, so no member needs ar's padding.
	member := func(deb []byte, name string, content []byte) []byte {
		return append(fmt.Appendf(deb, "%-16s%-12d%-6d%-6d%-8o%-10d`\n", name, 0, 0, 0, 0o100644, len(content)), content...)
	}
	deb := member([]byte("!<arch>\n"), "debian-binary", []byte("2.0\n"))
	return member(member(deb, "control.tar", control), "data.tar", files), nil
}

// archive names its entries "./path", as Debian's tools do.
func archive(tree fs.FS) ([]byte, error) {
	var out bytes.Buffer
	writer := tar.NewWriter(&out)
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if entry.IsDir() {
			return writer.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "./" + name + "/", Mode: 0o755})
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		content, err := fs.ReadFile(tree, name)
		if err != nil {
			return err
		}
		if err := writer.WriteHeader(&tar.Header{Name: "./" + name, Mode: int64(info.Mode()), Size: info.Size()}); err != nil {
			return err
		}
		_, err = writer.Write(content)
		return err
	})
	if err != nil {
		return nil, err
	}
	err = writer.Close()
	return out.Bytes(), err
}
