package packages

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"mesh.internal/onboarding/api/deb"
)

// maxLinks bounds the passes over an image, each of which downloads its layers again.
const maxLinks = 4

// sidecarFiles are at the same paths in the image and in the package.
func sidecarFiles() []string { return []string{deb.PilotAgent, deb.Envoy, deb.BootstrapTemplate} }

// whereabouts maps a sidecar's file to the path in the image at which to look for it.
type whereabouts map[string]string

// extract copies a sidecar's files into dir, each from the topmost layer that
// has it. Istio adds them last, so the base image is not downloaded.
func extract(image v1.Image, dir string) error {
	layers, err := image.Layers()
	if err != nil {
		return err
	}
	wanted := whereabouts{}
	for _, name := range sidecarFiles() {
		wanted[name] = name
	}
	for range maxLinks + 1 {
		linked := whereabouts{}
		for i := len(layers) - 1; i >= 0 && len(wanted) > 0; i-- {
			if err := extractLayer(layers[i], wanted, linked, dir); err != nil {
				return fmt.Errorf("cannot read a layer of the image: %w", err)
			}
		}
		if len(wanted) > 0 {
			return fmt.Errorf("the image lacks /%s, so it is not Istio's proxy image", strings.Join(slices.Sorted(maps.Values(wanted)), " and /"))
		}
		wanted = linked
		if len(wanted) == 0 {
			return nil
		}
	}
	return fmt.Errorf("/%s is behind more than %d links; use a release package", slices.Min(slices.Collect(maps.Keys(wanted))), maxLinks)
}

// extractLayer takes out of wanted what a layer has, and puts in linked those of them that are elsewhere.
func extractLayer(layer v1.Layer, wanted, linked whereabouts, dir string) error {
	content, err := layer.Uncompressed()
	if err != nil {
		return err
	}
	defer content.Close()
	bounded := &io.LimitedReader{R: content, N: deb.MaxUnpacked}
	for entries := tar.NewReader(bounded); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		name := inImage(header.Name)
		for file, at := range wanted {
			below, inside := strings.CutPrefix(at, name+"/")
			switch {
			case inside && header.Typeflag == tar.TypeSymlink:
				linked[file] = path.Join(linkTarget(header), below)
			case at != name:
				continue
			case header.Typeflag == tar.TypeSymlink || header.Typeflag == tar.TypeLink:
				linked[file] = linkTarget(header)
			case header.Typeflag != tar.TypeReg:
				return fmt.Errorf("/%s is not a regular file", name)
			default:
				if err := save(filepath.Join(dir, path.Base(file)), entries); err != nil {
					return err
				}
			}
			delete(wanted, file)
		}
	}
	// The client checks a layer's digest only on reaching its end.
	_, err = io.Copy(io.Discard, bounded)
	if bounded.N == 0 {
		err = fmt.Errorf("it unpacks to more than %d MiB", deb.MaxUnpacked>>20)
	}
	return err
}

// inImage cleans a name, which is only ever compared with the names of other entries.
func inImage(name string) string { return path.Join("/", name)[1:] }

func linkTarget(header *tar.Header) string {
	if header.Typeflag == tar.TypeLink || path.IsAbs(header.Linkname) {
		return inImage(header.Linkname)
	}
	return inImage(path.Dir(inImage(header.Name)) + "/" + header.Linkname)
}
