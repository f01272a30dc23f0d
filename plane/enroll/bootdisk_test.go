package enroll

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/lab/cloudmock"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

func TestBootDiskOnRecordIsTheOneThatHoldsTheKey(t *testing.T) {
	const interval, lostAfter = time.Minute, 10 * time.Minute
	silent := func(ctx context.Context, plane *Enroller) { plane.LookUpSilent(ctx, "vm") }
	linkedFor := func(d time.Duration) func(context.Context, *Enroller) {
		return func(ctx context.Context, plane *Enroller) {
			ctx, cancel := context.WithTimeout(ctx, d)
			defer cancel()
			plane.Recheck(ctx, "vm", "", interval, lostAfter)
		}
	}
	replacedMeanwhile := func(ctx context.Context, plane *Enroller) {
		time.AfterFunc(lostAfter/2, func() {
			var stored onboarding.Enrollment
			if plane.Cluster.Get(ctx, client.ObjectKey{Name: "vm"}, &stored) == nil {
				stored.Spec.Cloud.BootDisk = "newer"
				_ = plane.Cluster.Update(ctx, &stored) // The disk on record shows whether this worked.
			}
		})
		linkedFor(lostAfter+2*interval)(ctx, plane)
	}
	for name, c := range map[string]struct {
		was, is string
		host    func(context.Context, *Enroller)
		want    string
	}{
		"re-imaged, and looked up while silent":          {"old", "new", silent, "old"},
		"re-imaged before its last link's first look-up": {"old", "new", linkedFor(0), "old"},
		"re-imaged before the plane missed its link":     {"old", "new", linkedFor(lostAfter - time.Second), "old"},
		"its disk is detached":                           {"old", "", silent, "old"},
		"the plane may no longer read its disk":          {"old", "", linkedFor(time.Hour), "old"},
		"restored to a new disk with its key":            {"old", "new", linkedFor(lostAfter + 2*interval), "new"},
		"another disk is stored while the plane waits":   {"old", "new", replacedMeanwhile, "newer"},
		"the plane may read its disk at last":            {"", "new", silent, "new"},
	} {
		t.Run(name, func(t *testing.T) {
			clouds := cloudmock.ForTest(t)
			synctest.Test(t, func(t *testing.T) {
				instance := clouds.Launch(cloudmock.VM{Provider: cloudmock.AWS})
				vm := instance.VM()
				plane := planeWith(t, clouds, "vm", &registration.AWSIdentity{
					Partition: "aws", Account: vm.Account, Region: vm.Region, EC2: &registration.EC2Instance{InstanceID: vm.ID},
				})
				instance.Update(func(vm *cloudmock.VM) { vm.Disk = c.was })
				silent(t.Context(), plane)
				time.Sleep(time.Hour)

				instance.Update(func(vm *cloudmock.VM) { vm.Disk, vm.PrivateIP = c.is, "10.0.0.99" })
				c.host(t.Context(), plane)
				time.Sleep(time.Hour)

				var stored onboarding.Enrollment
				programs.Check(t, plane.Cluster.Get(t.Context(), client.ObjectKey{Name: "vm"}, &stored))
				if facts := stored.Spec.Cloud; facts.BootDisk != c.want || facts.Addresses[0].IP != "10.0.0.99" {
					t.Errorf("want the disk %q and the new address, got %+v", c.want, facts)
				}
			})
		})
	}
}
