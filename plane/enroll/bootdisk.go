package enroll

import (
	"context"
	"time"

	"mesh.internal/onboarding/backoff"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

// The boot disk on record is the one that holds the enrolled key. A look-up alone must not change it:
// a VM is also looked up while it is being re-imaged, and its new key is accepted only if the disk differs from the record.

// keepBootDisk puts the disk on record into fresh facts, if there is one.
func keepBootDisk(stored, fresh *onboarding.CloudFacts) {
	if stored != nil && fresh != nil && stored.BootDisk != "" {
		fresh.BootDisk = stored.BootDisk
	}
}

// replacedBootDisk returns the disk in fresh facts if another is on record, and otherwise nothing.
func replacedBootDisk(stored, fresh *onboarding.CloudFacts) string {
	if stored == nil || fresh == nil || stored.BootDisk == "" || stored.BootDisk == fresh.BootDisk {
		return ""
	}
	return fresh.BootDisk
}

// storeIfStillLinked stores an enrollment with a new disk once the host's link has lasted too long to be that of a dead host.
// The key is then on that disk, as after a restore from a snapshot. The context is the link's.
// The write fails if the enrollment has changed meanwhile, so it cannot undo a later re-image.
func (e *Enroller) storeIfStillLinked(ctx context.Context, withNewDisk *onboarding.Enrollment, lostAfter time.Duration) {
	linked := backoff.Sleep(ctx, lostAfter)
	if !linked {
		return
	}
	if err := e.store(ctx, withNewDisk); err != nil {
		e.Log.Warn("cannot store a host's new boot disk, and will try again", "host", withNewDisk.Spec.Host, "error", err)
	}
}
