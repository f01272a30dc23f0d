package attest_test

import (
	"strings"
	"testing"
	"time"

	"mesh.internal/onboarding/lab/cloudmock"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/plane/attest"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

// These are about a VM's later life: it is changed, moved or re-imaged.

func (w *world) stored(host attest.Attested) attest.Attested {
	w.t.Helper()
	stored, err := attest.Recall(&onboarding.EnrollmentSpec{Identity: host.Identity, Cloud: host.Cloud})
	programs.Check(w.t, err)
	return stored
}

// recheck looks a host up once every cache has expired.
func (w *world) recheck(host attest.Attested) attest.Attested {
	w.t.Helper()
	time.Sleep(time.Hour)
	again, err := w.LookUp(w.t.Context(), host)
	programs.Check(w.t, err)
	return again
}

// returns gives a host's record after it has connected with a fresh proof.
func (w *world) returns(host attest.Attested, vm *cloudmock.Instance) attest.Attested {
	w.t.Helper()
	proved, err := w.Verify(w.t.Context(), planeName, digest(), w.proof(vm))
	programs.Check(w.t, err)
	return w.Renew(w.stored(host), proved)
}

func TestAGoogleVMIsKnownByItsPresentAccountAndName(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		vm := w.Launch(cloudmock.VM{Provider: cloudmock.GCP, Email: "a@example.com", Tags: map[string]string{"tier": "prod"}})
		offline := w.with(func(c *attest.Config) { c.GCP.LookUp = new(false) })
		host, signed := w.accepts(w.proof(vm)), offline.accepts(w.proof(vm))
		vm.Update(func(vm *cloudmock.VM) { vm.Email, vm.Name, vm.Tags = "b@example.com", "renamed", nil })
		expect := func(how string, got attest.Attested, labels int) {
			t.Helper()
			if gce := got.Identity.GCP.GCE; gce.ServiceAccount != "b@example.com" || gce.Name != "renamed" || len(got.Cloud.GCP.Labels) != labels {
				t.Errorf("%s: %+v, %+v", how, gce, got.Cloud.GCP)
			}
		}
		expect("by a proof", w.returns(host, vm), 1)
		expect("with no API", offline.returns(signed, vm), 0)
		expect("at once after the first look-up", w.accepts(w.proof(vm)), 0)
		expect("by a recheck", w.recheck(w.stored(host)), 0)

		vm.Update(func(vm *cloudmock.VM) { vm.NoServiceAccount = true })
		if account := w.recheck(w.stored(host)).Identity.GCP.GCE.ServiceAccount; account != "" {
			t.Errorf("a VM with no account has %s", account)
		}
	})
}

func TestAnEC2InstanceWithNoLookUpIsKnownByItsPresentImage(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		vm, offline := w.launch(cloudmock.AWS), w.with(func(c *attest.Config) { c.AWS.LookUp = new(false) })
		hosts := []attest.Attested{w.accepts(w.proof(vm)), offline.accepts(w.proof(vm))}
		vm.Update(func(vm *cloudmock.VM) { vm.Image = "ami-new" })
		for _, host := range hosts {
			if image := offline.returns(host, vm).Cloud.AWS.ImageID; image != "ami-new" {
				t.Errorf("the image is %s", image)
			}
		}
	})
}

func TestAProfileThatIsGoneGivesNoRole(t *testing.T) {
	for name, change := range map[string]func(*cloudmock.VM){
		"deleted":   func(vm *cloudmock.VM) { vm.ProfileDeleted = true },
		"recreated": func(vm *cloudmock.VM) { vm.RecreatedRole = "admin" },
	} {
		inWorld(t, name, func(t *testing.T, w *world) {
			vm := w.Launch(cloudmock.VM{Provider: cloudmock.AWS, Role: "books"})
			host, before := w.accepts(w.proof(vm)), vm.VM()
			vm.Update(change)
			for _, got := range []attest.Attested{w.recheck(w.stored(host)), w.accepts(w.proof(vm))} {
				if role := got.Identity.AWS.EC2.IAMRole; role != nil || got.Cloud.AWS.RoleARN != "" {
					t.Errorf("it has the role %v", role)
				}
			}
			// IAM may only have been slow to learn of a new profile.
			vm.Update(func(vm *cloudmock.VM) { *vm = before })
			time.Sleep(15 * time.Second)
			if w.accepts(w.proof(vm)).Identity.AWS.EC2.IAMRole == nil {
				t.Error("the lack of a role was remembered")
			}
		})
	}
}

func TestAMovedAzureVMIsFoundAgain(t *testing.T) {
	move := func(vm *cloudmock.VM) { vm.ResourceGroup = "Other" }
	inWorld(t, "with no new proof", func(t *testing.T, w *world) {
		vm := w.launch(cloudmock.Azure)
		host, before := w.accepts(w.proof(vm)), vm.VM()
		vm.Update(move)
		w.launch(cloudmock.Azure)
		for range 2 {
			if group := w.recheck(w.stored(host)).Identity.Azure.ResourceGroup; group != "other" {
				t.Errorf("it is in %s", group)
			}
			// Another VM takes its place.
			w.Launch(cloudmock.VM{Provider: cloudmock.Azure, Name: before.Name})
		}
	})
	inWorld(t, "a member, by its newest proof", func(t *testing.T, w *world) {
		vm := w.Launch(cloudmock.VM{Provider: cloudmock.Azure, ScaleSet: "pool", Name: "3"})
		host := w.accepts(w.proof(vm))
		vm.Update(move)
		if again := w.recheck(w.returns(host, vm)); again.Identity.Azure.ResourceGroup != "other" || again.Cloud.BootDisk != host.Cloud.BootDisk {
			t.Errorf("it is in %s, and its disk %q was %q", again.Identity.Azure.ResourceGroup, again.Cloud.BootDisk, host.Cloud.BootDisk)
		}
	})
	inWorld(t, "a wrong hint freezes nothing", func(t *testing.T, w *world) {
		vm := w.Launch(cloudmock.VM{Provider: cloudmock.Azure, ScaleSet: "pool", Name: "3", SecurityGroups: []string{"web"}})
		host, proof := w.accepts(w.proof(vm)), w.proof(vm)
		proof.GetAzure().ResourceId = strings.Replace(vm.VM().ResourceID(), "Ledger-RG", "nowhere", 1)
		proved, err := w.Verify(t.Context(), planeName, digest(), proof)
		programs.Check(t, err)
		vm.Update(func(vm *cloudmock.VM) { vm.SecurityGroups = nil })
		if groups := w.recheck(w.Renew(w.stored(host), proved)).Cloud.Azure.SecurityGroups; len(groups) > 0 {
			t.Errorf("it is still in %v", groups)
		}
	})
}

func TestAReimagedMemberOfAScaleSetHasANewDisk(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		vm := w.Launch(cloudmock.VM{Provider: cloudmock.Azure, ScaleSet: "pool", Name: "3"})
		host := w.accepts(w.proof(vm))
		vm.Update(func(vm *cloudmock.VM) { vm.Disk = "new" })
		if was, is := host.Cloud.BootDisk, w.recheck(w.stored(host)).Cloud.BootDisk; was == "" || is == "" || was == is {
			t.Errorf("its disk was %q, and is %q", was, is)
		}
	})
}
