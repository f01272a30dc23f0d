package link

import (
	"context"
	"errors"
	"net"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

func TestADayOfOutageIsRetriedWithJitterAndNeverGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dialer := &net.Dialer{Control: func(string, string, syscall.RawConn) error { return errors.New("no route") }}
		client := NewClient(Route{Endpoint: config.Endpoint{Host: "127.0.0.1", Port: 1}, Dialer: dialer}, Trust{}, Host{Key: state.NewIdentity().Key})
		client.Report(&onboardingv1.HostState{})
		ctx, cancel := context.WithTimeout(t.Context(), 24*time.Hour)
		defer cancel()
		last, attempts, longest := time.Now(), 0, time.Duration(0)
		client.Hold(ctx, true, nil, func(Event) { last, attempts, longest = time.Now(), attempts+1, max(longest, time.Since(last)) })
		mean := 24 * time.Hour / time.Duration(attempts)
		if longest > 2*defaultHeartbeat || time.Since(last) > 2*defaultHeartbeat || (mean-defaultHeartbeat).Abs() > defaultHeartbeat/10 {
			t.Errorf("%d attempts, %s apart on average and %s at most", attempts, mean, longest)
		}
	})
}
