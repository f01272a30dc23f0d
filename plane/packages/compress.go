package packages

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"
)

const (
	compressedSuffix = ".zst"
	// compressionWindow is memory that each host needs for its download. A larger one saves little.
	compressionWindow = 1 << 20
)

func isCompressedCopy(name string) bool {
	digest, found := strings.CutSuffix(name, ".deb"+compressedSuffix)
	return found && digestPattern.MatchString(digest)
}

// compress keeps a compressed copy of a package, so that no download costs the plane a compression.
// No digest names the copy, so replicas and releases are free to make different ones.
func (c *cache) compress(f file) {
	path := c.path(f.sha256) + compressedSuffix
	if _, err := os.Stat(path); err == nil {
		return
	}
	draft, err := c.draft()
	if err == nil {
		defer os.RemoveAll(draft) //nolint:errcheck // The next start takes what is left.
		err = compressFile(f.path, filepath.Join(draft, "compressed"))
	}
	if err == nil {
		err = os.Rename(filepath.Join(draft, "compressed"), path)
	}
	if err != nil {
		c.log.Warn("cannot compress a sidecar, so hosts download it at full size; give --sidecar-cache more room", "sha256", f.sha256, "error", err)
	}
}

func compressFile(from, to string) error {
	plain, err := os.Open(from)
	if err != nil {
		return err
	}
	defer plain.Close()
	compressed, err := os.Create(to)
	if err != nil {
		return err
	}
	encoder, err := zstd.NewWriter(compressed, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(compressionWindow))
	if err == nil {
		_, err = io.Copy(encoder, plain)
		err = errors.Join(err, encoder.Close())
	}
	return errors.Join(err, compressed.Close())
}
