package host

import (
	"context"
	"fmt"
	"time"

	"mesh.internal/onboarding/agent/task"
	"mesh.internal/onboarding/backoff"
	"mesh.internal/onboarding/sidecar/disk"
)

const diskInterval = 5 * time.Second

// watchDisk notices a full or read-only disk before a write has to fail on it.
func (h *Host) watchDisk() {
	dir := string(h.options.Dir)
	h.tasks.Keep("disk", "", func(ctx context.Context, post task.Post) {
		var last error
		for range backoff.Every(ctx, diskInterval) {
			if err := disk.Check(dir); fmt.Sprint(err) != fmt.Sprint(last) {
				last = err
				post(func() { h.saved.diskErr = err })
			}
		}
	})
}
