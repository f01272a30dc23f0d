package link

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// stallTimeout is how long a download, or the opening of a tunnel, may make no progress.
const stallTimeout = 30 * time.Second

var errStalled = errors.New("it has stopped answering")

// Download returns the package that has a digest, from an offset on.
func (c *Client) Download(ctx context.Context, sha256 string, offset int64) (io.ReadCloser, error) {
	ctx, end := context.WithCancelCause(ctx)
	d := &download{route: c.route, end: end, cause: func() error { return context.Cause(ctx) }}
	d.stalled = time.AfterFunc(stallTimeout, func() { end(errStalled) })
	if err := d.open(ctx, c, &onboardingv1.PackageRange{Sha256: sha256, Offset: offset}); err != nil {
		defer d.Close()
		return nil, d.failure(err)
	}
	return d, nil
}

type download struct {
	route   Route
	stream  onboardingv1.OnboardingService_DownloadClient
	unread  []byte
	stalled *time.Timer
	end     context.CancelCauseFunc
	cause   func() error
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
	for len(d.unread) == 0 {
		d.stalled.Reset(stallTimeout)
		message, err := d.stream.Recv()
		d.stalled.Stop()
		if errors.Is(err, io.EOF) {
			return 0, io.EOF
		} else if err != nil {
			return 0, d.failure(err)
		}
		d.unread = message.GetData()
	}
	n := copy(p, d.unread)
	d.unread = d.unread[n:]
	return n, nil
}

func (d *download) failure(err error) error { return d.route.failure(cmp.Or(d.cause(), err)) }

func (d *download) Close() error {
	d.stalled.Stop()
	d.end(nil)
	return nil
}
