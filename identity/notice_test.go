package identity_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"mesh.internal/onboarding/identity"
	"mesh.internal/onboarding/lab/cloudmock"
)

// event schedules one of Azure's events for a VM.
func event(kind, name string, in time.Duration) func(*cloudmock.VM) {
	return func(vm *cloudmock.VM) {
		vm.Events = []cloudmock.Event{{Type: kind, Resources: []string{"neighbour", name}, NotBefore: time.Now().Add(in)}}
	}
}

func TestNotices(t *testing.T) {
	const never = 0
	clouds := cloudmock.ForTest(t)
	for _, c := range []struct {
		name     string
		provider cloudmock.Provider
		change   func(*cloudmock.VM)
		// want is in the notice, which comes between these times.
		want                string
		notBefore, deadline time.Duration
	}{
		{"spot", cloudmock.AWS, func(vm *cloudmock.VM) { vm.SpotAction = "terminate" }, "will terminate this spot", 0, 5 * time.Second},
		{"hibernation", cloudmock.AWS, func(vm *cloudmock.VM) { vm.SpotAction = "hibernate" }, "hibernate", 0, 5 * time.Second},
		{"scale-in", cloudmock.AWS, func(vm *cloudmock.VM) { vm.LifecycleState = "Terminated" }, "Terminated", 0, 5 * time.Second},
		{"back to the pool", cloudmock.AWS, func(vm *cloudmock.VM) { vm.LifecycleState = "Warmed:Stopped" }, "Warmed:Stopped", 0, 5 * time.Second},
		// The mock always has a rebalance recommendation and maintenance pending.
		{"advice", cloudmock.AWS, func(vm *cloudmock.VM) { vm.LifecycleState = "InService" }, "", 0, never},
		{"standby", cloudmock.AWS, func(vm *cloudmock.VM) { vm.LifecycleState = "Standby" }, "", 0, never},

		{"preemption", cloudmock.GCP, func(vm *cloudmock.VM) { vm.Preempted = true }, "preempted", 0, time.Second},
		{"stop", cloudmock.GCP, func(vm *cloudmock.VM) { vm.Maintenance = "TERMINATE_ON_HOST_MAINTENANCE" }, "maintenance", 0, 31 * time.Second},
		{"live migration", cloudmock.GCP, func(vm *cloudmock.VM) { vm.Maintenance = "MIGRATE_ON_HOST_MAINTENANCE" }, "", 0, never},

		{"preemption", cloudmock.Azure, event("Preempt", "LEDGER_1", 30*time.Second), "Preempt", 0, time.Second},
		{"scale-in", cloudmock.Azure, event("Terminate", "ledger_1", 10*time.Minute), "Terminate", 0, time.Second},
		{"reboot", cloudmock.Azure, event("Reboot", "ledger_1", 15*time.Minute), "Reboot", 12 * time.Minute, 13*time.Minute + time.Second},
		{"freeze", cloudmock.Azure, event("Freeze", "ledger_1", time.Minute), "", 0, never},
		{"another VM's", cloudmock.Azure, event("Preempt", "ledger_10", time.Minute), "", 0, never},
		{"the reboot that has just happened", cloudmock.Azure, func(vm *cloudmock.VM) {
			vm.Events = []cloudmock.Event{{Type: "Reboot", Resources: []string{"ledger_1"}}}
		}, "", 0, never},
	} {
		onVM(t, clouds, c.name, cloudmock.VM{Provider: c.provider, ScaleSet: "ledger", Name: "1"}, func(t *testing.T, vm *cloudmock.Instance, source *identity.Source) {
			const quiet = 10*time.Second + 100*time.Millisecond
			start := time.Now().Add(quiet)
			time.AfterFunc(quiet, func() { vm.Update(c.change) })
			ctx, cancel := context.WithTimeout(t.Context(), c.deadline+3*time.Minute)
			defer cancel()
			notice, err := source.AwaitTermination(ctx)
			switch took := time.Since(start); {
			case c.deadline == never && !errors.Is(err, context.DeadlineExceeded):
				t.Errorf("got %q, %v", notice, err)
			case c.deadline != never && (!strings.Contains(notice, c.want) || took < c.notBefore || took > c.deadline):
				t.Errorf("got %q, %v after %s", notice, err, took)
			case vm.Requests("") > int((took+quiet).Seconds())+5:
				t.Errorf("%d requests in %s", vm.Requests(""), took+quiet)
			}
		})
	}
}

func TestANoticeIsSeenAfterAnOutageAndCanBeWithdrawn(t *testing.T) {
	clouds := cloudmock.ForTest(t)
	for _, provider := range providers() {
		onVM(t, clouds, "", cloudmock.VM{Provider: provider, Name: "me"}, func(t *testing.T, vm *cloudmock.Instance, source *identity.Source) {
			calm, start := vm.VM(), time.Now()
			vm.Inject(cloudmock.Status(http.StatusInternalServerError, ""))
			time.AfterFunc(5*time.Minute, func() {
				vm.Update(func(vm *cloudmock.VM) { vm.SpotAction, vm.Preempted = "stop", true })
				vm.Update(event("Preempt", "me", time.Minute))
				vm.Inject(nil)
			})
			if notice, err := source.AwaitTermination(t.Context()); notice == "" || time.Since(start) < 5*time.Minute {
				t.Fatalf("got %q, %v after %s", notice, err, time.Since(start))
			}
			start = time.Now()
			time.AfterFunc(time.Minute, func() { vm.Update(func(vm *cloudmock.VM) { *vm = calm }) })
			if err := source.AwaitService(t.Context()); err != nil || time.Since(start) < time.Minute {
				t.Errorf("got %v after %s", err, time.Since(start))
			}
		})
	}
}

func TestAWarmInstanceWaits(t *testing.T) {
	onVM(t, cloudmock.ForTest(t), "", cloudmock.VM{Provider: cloudmock.AWS, LifecycleState: "Warmed:Running"}, func(t *testing.T, vm *cloudmock.Instance, source *identity.Source) {
		start := time.Now()
		time.AfterFunc(10*time.Minute, func() { vm.Update(func(vm *cloudmock.VM) { vm.LifecycleState = "InService" }) })
		if err, took := source.AwaitService(t.Context()), time.Since(start); err != nil || took < 10*time.Minute || took > 10*time.Minute+5*time.Second {
			t.Errorf("got %v after %s", err, took)
		}
	})
}
