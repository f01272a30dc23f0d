package link

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/metrics"
)

type recordedDownload struct {
	onboardingv1.OnboardingService_DownloadServer
	sent string
}

func (*recordedDownload) Context() context.Context { return context.Background() }

func (r *recordedDownload) Send(message *onboardingv1.DownloadResponse) error {
	r.sent += fmt.Sprintf("data=%s zstd=%s", message.GetData(), message.GetZstd())
	return nil
}

func TestDownloadIsCompressedOnlyForAHostThatAsks(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{"image": "package", "image.zst": "copy", "release": "package"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	server := NewServer(Options{
		Metrics:        &metrics.Metrics{Downloads: prometheus.NewGauge(prometheus.GaugeOpts{Name: "downloads"})},
		OpenPackage:    func(_ context.Context, name string) (*os.File, error) { return os.Open(filepath.Join(dir, name)) },
		OpenCompressed: func(name string) (*os.File, error) { return os.Open(filepath.Join(dir, name+".zst")) },
	})
	for name, c := range map[string]struct {
		asked *onboardingv1.PackageRange
		want  string
	}{
		"a new agent":            {&onboardingv1.PackageRange{Sha256: "image", TakesZstd: true}, "data= zstd=copy"},
		"an older agent":         {&onboardingv1.PackageRange{Sha256: "image"}, "data=package zstd="},
		"a resumed download":     {&onboardingv1.PackageRange{Sha256: "image", TakesZstd: true, Offset: 4}, "data=age zstd="},
		"a package with no copy": {&onboardingv1.PackageRange{Sha256: "release", TakesZstd: true}, "data=package zstd="},
	} {
		stream := new(recordedDownload)
		if err := server.download(stream, c.asked); err != nil || stream.sent != c.want {
			t.Errorf("%s: sent %q and ended with %v, want %q", name, stream.sent, err, c.want)
		}
	}
}
