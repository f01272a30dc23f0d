package chaos

import (
	"context"
	"fmt"
	"time"

	"mesh.internal/onboarding/lab/process"
)

// inject breaks something, and mends it once the fault has been held.
func (r *run) inject(ctx context.Context, f fault) error {
	if f.part == groups {
		return r.change(ctx, f.action)
	}
	if f.part == links {
		switch f.action {
		case refuse:
			r.plane.Balancer.Refuse()
		case silence:
			r.plane.Balancer.BlackHole()
		default:
			r.plane.Balancer.Cut()
			return nil
		}
		defer r.plane.Balancer.Restore()
		return sleep(ctx, f.hold)
	}

	target := r.target(f)
	if !target.Running() {
		return fmt.Errorf("%s has exited by itself", target.Spec.Name)
	}
	if f.action == pause {
		target.Pause()
		defer target.Resume()
		return sleep(ctx, f.hold)
	}
	target.Kill()
	if err := sleep(ctx, f.hold); err != nil {
		return err
	}
	// Like the kubelet, try again if it exits because the API server is down too.
	return process.Await(ctx, target.Start)
}

func (r *run) target(f fault) *process.Process {
	switch f.part {
	case replica:
		return r.plane.Replicas[f.which].Process
	case agent:
		return r.live()[f.which].Process
	case istiod:
		return r.mesh.Istiod.Process
	default:
		return r.mesh.APIServer
	}
}

func sleep(ctx context.Context, length time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(length):
		return nil
	}
}
