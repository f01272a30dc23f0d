package versions

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// download completes file and checks its digest.
func download(ctx context.Context, file *os.File, pkg *onboardingv1.Package, open Opener) error {
	digest := sha256.New()
	held, err := io.Copy(digest, io.LimitReader(file, pkg.GetSize()))
	if err != nil {
		return err
	}
	if held < pkg.GetSize() {
		if err := needRoom(file, pkg.GetSize()-held); err != nil {
			return err
		}
		body, err := open(ctx, held)
		if err != nil {
			return err
		}
		defer body.Close()
		n, err := io.CopyN(io.MultiWriter(file, digest), contextReader{ctx, body}, pkg.GetSize()-held)
		if err != nil {
			return fmt.Errorf("the download stopped after %d of %d bytes: %w", held+n, pkg.GetSize(), err)
		}
	}
	if got := hex.EncodeToString(digest.Sum(nil)); got != pkg.GetSha256() {
		return errors.Join(
			fmt.Errorf("the download has digest %s, not %s, and was discarded; if this repeats, check the package in the plane's sidecar directory",
				got, pkg.GetSha256()),
			os.Remove(file.Name()))
	}
	return nil
}

// contextReader stops a long copy when its context ends.
type contextReader struct {
	ctx context.Context
	r   io.Reader
}

func (c contextReader) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}
