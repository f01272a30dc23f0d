package fleet

import (
	"bufio"
	"io"
	"testing"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

func TestLogOfAQuietHostGoesOn(t *testing.T) {
	reader, writer := io.Pipe()
	defer reader.Close()
	pieces := 0
	go func() {
		writer.CloseWithError(copyPieces(writer, func() (*onboardingv1.InspectResponse, error) {
			pieces++
			if pieces < 500 {
				return new(onboardingv1.InspectResponse), nil
			}
			return &onboardingv1.InspectResponse{Data: []byte("at last\n")}, nil
		}))
	}()
	if lines := bufio.NewScanner(reader); !lines.Scan() {
		t.Errorf("the log ended with %v", lines.Err())
	}
}
