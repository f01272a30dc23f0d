// Package deb reads Debian packages as streams, within fixed limits. The plane
// reads their control files and the agent their contents.
package deb

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

const (
	// MaxSize is the largest package that either side handles.
	MaxSize = 1 << 30
	// MaxUnpacked bounds a package's contents.
	MaxUnpacked = 2 << 30

	maxControl = 16 << 20
	maxEntries = 10_000
	// maxWindow bounds a decompressor's memory. It is what xz -9 needs.
	maxWindow = 64 << 20

	magic = "!<arch>\n"
)

// Visitor is given each entry of an archive, under its clean relative name.
type Visitor func(name string, header *tar.Header, content io.Reader) error

// WalkData visits the files that the package installs. It fails at an entry
// whose name leads out of the root.
func WalkData(pkg io.Reader, visit Visitor) error {
	return walk(pkg, "data.tar", MaxUnpacked, visit)
}

// CheckWhole reads a package to its end and fails if it is cut short, as it is
// while being copied. It decompresses nothing.
func CheckWhole(pkg io.Reader) error {
	_, data, err := findMember(pkg, "data.tar")
	if err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, io.MultiReader(data, pkg)); err != nil {
		return err
	}
	if data.N > 0 {
		return fmt.Errorf("it is cut short by %d bytes", data.N)
	}
	return nil
}

func walk(pkg io.Reader, archive string, limit int64, visit Visitor) error {
	suffix, member, err := findMember(bufio.NewReader(pkg), archive)
	if err != nil {
		return err
	}
	plain, err := decompress(suffix, bufio.NewReader(member))
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", archive, err)
	}
	defer plain.Close()
	bounded := &io.LimitedReader{R: plain, N: limit + 1}
	err = walkTar(tar.NewReader(bounded), limit, visit)
	if err == nil {
		// The compressor's checksum comes after the archive's end.
		_, err = io.Copy(io.Discard, bounded)
	}
	if bounded.N == 0 {
		return fmt.Errorf("%s unpacks to more than %d MiB", archive, limit>>20)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", archive, err)
	}
	return nil
}

func walkTar(entries *tar.Reader, limit int64, visit Visitor) error {
	for range maxEntries + 1 {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		name := path.Clean(header.Name)
		if !filepath.IsLocal(name) {
			return fmt.Errorf("the path %q leads out of the package's directory", header.Name)
		}
		if header.Size > limit {
			return fmt.Errorf("%q is larger than %d MiB", name, limit>>20)
		}
		if err := visit(name, header, entries); err != nil {
			return err
		}
	}
	return fmt.Errorf("it holds more than %d entries", maxEntries)
}

// findMember skips to the member of an ar archive whose name starts with prefix.
func findMember(r io.Reader, prefix string) (suffix string, content *io.LimitedReader, err error) {
	var start [len(magic)]byte
	if _, err := io.ReadFull(r, start[:]); err != nil || string(start[:]) != magic {
		return "", nil, errors.New("it is not a Debian package")
	}
	for {
		var header [60]byte
		if _, err := io.ReadFull(r, header[:]); err != nil {
			return "", nil, fmt.Errorf("it ends before its %s: %w", prefix, err)
		}
		size, err := strconv.ParseInt(strings.TrimSpace(string(header[48:58])), 10, 64)
		if err != nil || size < 0 || string(header[58:]) != "`\n" {
			return "", nil, errors.New("its table of contents is damaged")
		}
		if suffix, ok := strings.CutPrefix(strings.TrimRight(string(header[:16]), " /"), prefix); ok {
			return suffix, &io.LimitedReader{R: r, N: size}, nil
		}
		if _, err := io.CopyN(io.Discard, r, size+size%2); err != nil {
			return "", nil, fmt.Errorf("it ends before its %s: %w", prefix, err)
		}
	}
}

func decompress(suffix string, r io.Reader) (io.ReadCloser, error) {
	switch suffix {
	case "":
		return io.NopCloser(r), nil
	case ".gz":
		return gzip.NewReader(r)
	case ".xz":
		plain, err := xz.ReaderConfig{DictCap: maxWindow}.NewReader(r)
		return io.NopCloser(plain), err
	case ".zst":
		plain, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return plain.IOReadCloser(), nil
	}
	return nil, fmt.Errorf("its compression is %q; repack it with gzip, xz or zstd", suffix)
}
