package identity

import (
	"context"
	"time"

	"mesh.internal/onboarding/backoff"
)

// noticeInterval is the least time between two requests for a notice.
const noticeInterval = time.Second

// AwaitTermination returns the notice with which the cloud says that it is
// about to stop the host. It outlasts any failure of the metadata service, so
// its only error is the context's.
func (s *Source) AwaitTermination(ctx context.Context) (string, error) {
	if s.cloud == nil || s.ignoresNotices {
		<-ctx.Done()
	}
	for failing := false; ctx.Err() == nil; s.pause(ctx) {
		notice, err := s.cloud.notice(ctx, false)
		if notice != "" {
			s.draining.Store(true)
			return notice, nil
		}
		if err != nil && !failing && ctx.Err() == nil {
			s.log.Warn("cannot watch for termination notices; still trying", "error", err)
		}
		failing = err != nil
	}
	return "", ctx.Err()
}

// AwaitService returns once the host may serve: it is not in an Auto Scaling
// warm pool or in Standby, and any notice that AwaitTermination returned has been withdrawn.
func (s *Source) AwaitService(ctx context.Context) error {
	// Only EC2 boots hosts that must not serve, and Azure's first answer can take minutes.
	if s.ignoresNotices || s.kind != KindAWS && !s.draining.Load() {
		return nil
	}
	for last := ""; ctx.Err() == nil; s.pause(ctx) {
		notice, err := s.cloud.notice(ctx, true)
		if notice == "" {
			if err == nil {
				s.draining.Store(false)
			}
			return err
		}
		if notice != last {
			s.log.Info("waiting to be put in service", "reason", notice)
		}
		last = notice
	}
	return ctx.Err()
}

func (s *Source) pause(ctx context.Context) {
	next := time.Now().Add(noticeInterval)
	s.cloud.idle(ctx)
	backoff.Sleep(ctx, time.Until(next))
}

// Approve lets the restarts that Config.ApproveEvents covers go ahead. Call it once the host has drained.
func (s *Source) Approve(ctx context.Context) error {
	if azure, ok := s.cloud.(*azureMetadata); ok && azure.approves {
		return azure.approve(ctx)
	}
	return nil
}
