package link

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

type recordedWire struct {
	onboardingv1.OnboardingService_LinkClient
	start time.Time
	sent  []string
}

func (w *recordedWire) Send(request *onboardingv1.LinkRequest) error {
	w.sent = append(w.sent, fmt.Sprint(request.GetState().GetHealth().GetReason(), " at ", time.Since(w.start)))
	return nil
}

func TestOnlyProgressWaitsToBeReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, wire := NewClient(Route{}, Trust{}, Host{}), &recordedWire{start: time.Now()}
		go (&stream{holder: &holder{Client: client}, wire: wire}).speak(t.Context(), nil, nil)
		for _, reason := range []string{
			"Installing", "Starting", "AwaitingProbe", "Serving", "ProbeFailed", "Step1", "Step2", "Step3", "Step4", "Leaving",
		} {
			client.Report(&onboardingv1.HostState{Health: &onboardingv1.Health{Healthy: reason == "Serving", Reason: reason}, Leaving: reason == "Leaving"})
			time.Sleep(200 * time.Millisecond)
		}
		time.Sleep(time.Minute)
		synctest.Wait()
		want := []string{"Installing at 0s", "Serving at 600ms", "ProbeFailed at 800ms", "Step3 at 1.5s", "Leaving at 1.8s"}
		if !slices.Equal(wire.sent, want) {
			t.Errorf("sent %q, want %q", wire.sent, want)
		}
	})
}
