package link

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// playedDownload gives its messages, and then its end.
type playedDownload struct {
	onboardingv1.OnboardingService_DownloadClient
	messages []*onboardingv1.DownloadResponse
	end      error
}

func (p *playedDownload) Recv() (*onboardingv1.DownloadResponse, error) {
	if len(p.messages) == 0 {
		return nil, p.end
	}
	next := p.messages[0]
	p.messages = p.messages[1:]
	return next, nil
}

func TestDownloadGivesThePackageInEitherForm(t *testing.T) {
	content := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	compressed := func(window int) (messages []*onboardingv1.DownloadResponse) {
		var stream bytes.Buffer
		encoder, err := zstd.NewWriter(&stream, zstd.WithWindowSize(window))
		if err == nil {
			_, err = encoder.Write(content)
		}
		if err := errors.Join(err, encoder.Close()); err != nil {
			t.Fatal(err)
		}
		for piece := range slices.Chunk(stream.Bytes(), 1000) {
			messages = append(messages, &onboardingv1.DownloadResponse{Message: &onboardingv1.DownloadResponse_Zstd{Zstd: piece}})
		}
		return messages
	}
	read := func(messages []*onboardingv1.DownloadResponse, end error) ([]byte, error) {
		d := &download{stream: &playedDownload{messages: messages, end: end}, stalled: time.NewTimer(time.Hour), cause: func() error { return nil }}
		return io.ReadAll(&decompressed{download: d})
	}

	plain := []*onboardingv1.DownloadResponse{{Message: &onboardingv1.DownloadResponse_Data{Data: content}}}
	for form, messages := range map[string][]*onboardingv1.DownloadResponse{"plain": plain, "compressed": compressed(maxZstdWindow)} {
		if got, err := read(messages, io.EOF); err != nil || !bytes.Equal(got, content) {
			t.Errorf("%s: got %d bytes and %v", form, len(got), err)
		}
	}

	// The next attempt resumes after what this one gave.
	got, err := read(compressed(maxZstdWindow)[:500], status.Error(codes.Unavailable, "cut"))
	if failure, _ := errors.AsType[*Failure](err); failure == nil || failure.Reason != Unreachable || len(got) == 0 || !bytes.HasPrefix(content, got) {
		t.Errorf("a download that is cut off gave %d bytes and %v", len(got), err)
	}
	if _, err := read(compressed(2*maxZstdWindow), io.EOF); !errors.Is(err, zstd.ErrWindowSizeExceeded) {
		t.Errorf("too large a window gave %v", err)
	}
}
