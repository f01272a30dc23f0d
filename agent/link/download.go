package link

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/klauspost/compress/zstd"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

const (
	// stallTimeout is how long a download, or the opening of a tunnel, may make no progress.
	stallTimeout = 30 * time.Second
	// maxZstdWindow is the protocol's, and bounds the memory that a download takes.
	maxZstdWindow = 8 << 20
)

var errStalled = errors.New("it has stopped answering")

// Download returns the package that has a digest, from an offset on.
func (c *Client) Download(ctx context.Context, sha256 string, offset int64) (io.ReadCloser, error) {
	ctx, end := context.WithCancelCause(ctx)
	d := &download{route: c.route, end: end, cause: func() error { return context.Cause(ctx) }}
	d.stalled = time.AfterFunc(stallTimeout, func() { end(errStalled) })
	if err := d.open(ctx, c, &onboardingv1.PackageRange{Sha256: sha256, Offset: offset, TakesZstd: true}); err != nil {
		defer d.Close()
		return nil, d.failure(err)
	}
	return &decompressed{download: d}, nil
}

// decompressed reads a download in whichever form its first piece has.
type decompressed struct {
	*download
	plain io.Reader
}

func (d *decompressed) Read(p []byte) (int, error) {
	if d.plain == nil {
		if err := d.receive(); err != nil {
			return 0, err
		}
		d.plain = d.download
		if d.compressed {
			// With a concurrency of one it starts no goroutine, and so needs no closing.
			decoder, err := zstd.NewReader(d.download, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
			if err != nil {
				return 0, err
			}
			d.plain = decoder
		}
	}
	return d.plain.Read(p)
}

// download reads the bytes that the plane sends.
type download struct {
	compressed bool
	route      Route
	stream     onboardingv1.OnboardingService_DownloadClient
	unread     []byte
	stalled    *time.Timer
	end        context.CancelCauseFunc
	cause      func() error
}

func (d *download) open(ctx context.Context, c *Client, wanted *onboardingv1.PackageRange) error {
	service, _, err := c.connect(ctx)
	if err != nil {
		return err
	}
	if d.stream, err = service.Download(ctx); err != nil {
		return err
	}
	// Here and in the other streams, the next Recv says why a Send failed.
	_ = d.stream.Send(&onboardingv1.DownloadRequest{Message: &onboardingv1.DownloadRequest_Hello{Hello: c.hello()}})
	challenge, err := d.stream.Recv()
	if err != nil {
		return err
	}
	proof, _ := c.answer(challenge.GetChallenge())
	_ = d.stream.Send(&onboardingv1.DownloadRequest{Message: &onboardingv1.DownloadRequest_Proof{Proof: proof}})
	_ = d.stream.Send(&onboardingv1.DownloadRequest{Message: &onboardingv1.DownloadRequest_Range{Range: wanted}})
	return nil
}

func (d *download) Read(p []byte) (int, error) {
	if err := d.receive(); err != nil {
		return 0, err
	}
	n := copy(p, d.unread)
	d.unread = d.unread[n:]
	return n, nil
}

// receive waits until there is something to read.
func (d *download) receive() error {
	for len(d.unread) == 0 {
		d.stalled.Reset(stallTimeout)
		message, err := d.stream.Recv()
		d.stalled.Stop()
		if errors.Is(err, io.EOF) {
			return io.EOF
		} else if err != nil {
			return d.failure(err)
		}
		d.unread, d.compressed = message.GetData(), len(message.GetZstd()) > 0
		if d.compressed {
			d.unread = message.GetZstd()
		}
	}
	return nil
}

func (d *download) failure(err error) error { return d.route.failure(cmp.Or(d.cause(), err)) }

func (d *download) Close() error {
	d.stalled.Stop()
	d.end(nil)
	return nil
}
