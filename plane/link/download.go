package link

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

const (
	chunkSize = 32 << 10
	// A host that takes longer than this over one chunk loses its place, and resumes later.
	chunkTimeout        = 30 * time.Second
	maxDownloadsPerHost = 2
)

// OpenPackage opens the package, of the sidecar or the agent, that has a digest.
type OpenPackage func(ctx context.Context, sha256 string) (*os.File, error)

// OpenCompressed opens a Zstandard stream of the whole of such a package, if there is one.
type OpenCompressed func(sha256 string) (*os.File, error)

// Download implements the protocol's call of that name.
func (s *Server) Download(stream onboardingv1.OnboardingService_DownloadServer) error {
	in := newInbox(stream.Context(), stream.Recv)
	from, enrollment, err := greetEnrolled(s, in, func(challenge *onboardingv1.Challenge) error {
		return stream.Send(&onboardingv1.DownloadResponse{Message: &onboardingv1.DownloadResponse_Challenge{Challenge: challenge}})
	})
	if err == nil {
		err = s.perHost.within("download", enrollment.Name, maxDownloadsPerHost, func() error {
			return s.download(stream, in.next(helloTimeout, nil).GetRange())
		})
	}
	return s.refuse(stream.Context(), from, err)
}

func (s *Server) download(stream onboardingv1.OnboardingService_DownloadServer, wanted *onboardingv1.PackageRange) error {
	if wanted == nil || wanted.GetOffset() < 0 {
		return badRequest("the host named no package")
	}
	if !s.downloads.TryAcquire(1) {
		return busy("the plane is already sending %d packages", maxDownloads)
	}
	defer s.downloads.Release(1)
	s.Metrics.Downloads.Inc()
	defer s.Metrics.Downloads.Dec()

	file, err := s.OpenPackage(stream.Context(), wanted.GetSha256())
	if err != nil {
		return onboardingv1.Refuse(onboardingv1.Refusal_REASON_PACKAGE_MISSING, "give every replica the same packages; the agent keeps retrying",
			"this replica of the plane has no package with digest %.64q", wanted.GetSha256())
	}
	defer func() { _ = file.Close() }()
	// A compressed stream has no middle to start from, and two replicas' streams may differ.
	if wanted.GetTakesZstd() && wanted.GetOffset() == 0 {
		compressed, err := s.OpenCompressed(wanted.GetSha256())
		if err == nil {
			defer func() { _ = compressed.Close() }()
			return sendFile(stream, compressed, 0, func(chunk []byte) *onboardingv1.DownloadResponse {
				return &onboardingv1.DownloadResponse{Message: &onboardingv1.DownloadResponse_Zstd{Zstd: chunk}}
			})
		}
	}
	return sendFile(stream, file, wanted.GetOffset(), func(chunk []byte) *onboardingv1.DownloadResponse {
		return &onboardingv1.DownloadResponse{Message: &onboardingv1.DownloadResponse_Data{Data: chunk}}
	})
}

func sendFile(stream onboardingv1.OnboardingService_DownloadServer, file *os.File, offset int64, wrap func([]byte) *onboardingv1.DownloadResponse) error {
	for {
		chunk := make([]byte, chunkSize)
		n, err := file.ReadAt(chunk, offset)
		offset += int64(n)
		if n > 0 {
			if err := sendWithin(stream.Context(), chunkTimeout, func() error { return stream.Send(wrap(chunk[:n])) }); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
