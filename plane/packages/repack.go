package packages

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"mesh.internal/onboarding/api/deb"
)

// pack makes a package of the files in dir. Its bytes depend only on theirs, the
// version and the architecture: it holds no time or owner, and is not
// compressed, because a compressor's output changes from build to build. It is
// compressed only on its way to a host.
func pack(dir, version, architecture string) (file, error) {
	control := fmt.Sprintf("Package: %s\nVersion: %s\nArchitecture: %s\nMaintainer: onboarding-plane\nDescription: Istio's sidecar, from its proxy image\n",
		deb.SidecarPackage, version, architecture)
	var data []entry
	for _, name := range sidecarFiles() {
		content, err := os.Open(filepath.Join(dir, path.Base(name)))
		if err != nil {
			return file{}, err
		}
		defer content.Close()
		info, err := content.Stat()
		if err != nil {
			return file{}, err
		}
		mode := int64(0o755)
		if name == deb.BootstrapTemplate {
			mode = 0o644
		}
		data = append(data, entry{name, mode, info.Size(), content})
	}
	controlTar, controlErr := tarMember("control.tar", entry{"control", 0o644, int64(len(control)), strings.NewReader(control)})
	dataTar, dataErr := tarMember("data.tar", data...)
	if err := errors.Join(controlErr, dataErr); err != nil {
		return file{}, err
	}
	packed := filepath.Join(dir, "packed")
	if err := save(packed, io.MultiReader(strings.NewReader("!<arch>\n"+memberHeader("debian-binary", 4)+"2.0\n"), controlTar, dataTar)); err != nil {
		return file{}, err
	}
	f := examine(packed, file{})
	if f.problem != "" {
		return file{}, errors.New(f.problem)
	}
	return f, nil
}

type entry struct {
	name       string
	mode, size int64
	content    io.Reader
}

func memberHeader(name string, size int64) string {
	return fmt.Sprintf("%-16s%-12d%-6d%-6d%-8s%-10d`\n", name, 0, 0, 0, "100644", size)
}

// tarMember returns a member of an ar archive that is a tar archive. Its size
// comes first, so the tar is laid out before any file is read.
func tarMember(name string, entries ...entry) (io.Reader, error) {
	const block = 512
	var parts []io.Reader
	size := int64(2 * block)
	for _, e := range entries {
		var header bytes.Buffer
		if err := tar.NewWriter(&header).WriteHeader(&tar.Header{
			Typeflag: tar.TypeReg, Name: "./" + e.name, Mode: e.mode, Size: e.size, ModTime: time.Unix(0, 0), Format: tar.FormatUSTAR,
		}); err != nil {
			return nil, err
		}
		padding := -e.size & (block - 1)
		size += int64(header.Len()) + e.size + padding
		parts = append(parts, &header, e.content, bytes.NewReader(make([]byte, padding)))
	}
	return io.MultiReader(strings.NewReader(memberHeader(name, size)), io.MultiReader(parts...), bytes.NewReader(make([]byte, 2*block))), nil
}
