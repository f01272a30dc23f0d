package workload

import (
	"context"
	"fmt"
	"time"

	"mesh.internal/onboarding/agent/task"
	"mesh.internal/onboarding/api/roots"
	"mesh.internal/onboarding/sidecar/bootfiles"
)

const shareTask = "share certificate"

// keepCertificateShared gives an application beside Envoy each new certificate, or takes it away. It restarts nothing.
func (w *Workload) keepCertificateShared() {
	if w.options.Blocked || !w.hasEnvoy() {
		w.tasks.End(shareTask)
		w.shareErr = nil
		return
	}
	active, settings, readiness := w.boot.Active, w.options.Settings.Sidecar, w.sidecar.State().Readiness
	files := bootfiles.New(string(w.options.Dir), bootfiles.Local{ApplicationGroup: settings.ApplicationGroup}, w.options.Account)
	switch config := w.Config(); {
	case !settings.ShareCertificate || w.Stopped():
		// This cannot wait for a task, since the agent may be about to exit.
		w.tasks.Await(shareTask)
		if !w.unshared {
			w.shareErr = files.Unshare()
			w.unshared = w.shareErr == nil
		}
	case readiness != nil && readiness.Ready:
		w.unshared = false
		w.tasks.Keep(shareTask, fmt.Sprint(w.numbered, active.Slot(), readiness.ExpiresAt, roots.Fingerprints(config.GetMeshRoots())), func(ctx context.Context, post task.Post) {
			task.Retry(ctx, 5*time.Second, func() error {
				err := files.Share(active.Slot(), config)
				post(func() { w.shareErr = err })
				return err
			})
		})
	}
}
