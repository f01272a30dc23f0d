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
		{"standby", cloudmock.AWS, func(vm *cloudmock.VM) { vm.LifecycleState = "Standby" }, "Standby", 0, 5 * time.Second},
		{"a termination that failed", cloudmock.AWS, func(vm *cloudmock.VM) { vm.SpotAction, vm.SpotTime = "terminate", time.Now().Add(-15*time.Minute) }, "", 0, never},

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

// expectWait fails unless the host is kept out until a change that comes after a minute.
func expectWait(t *testing.T, vm *cloudmock.Instance, source *identity.Source, state string) {
	t.Helper()
	start := time.Now()
	time.AfterFunc(time.Minute, func() { vm.Update(func(vm *cloudmock.VM) { vm.LifecycleState = state }) })
	if err, took := source.AwaitService(t.Context()), time.Since(start); err != nil || took < time.Minute || took > time.Minute+5*time.Second {
		t.Errorf("got %v after %s", err, took)
	}
}

func expectNoNotice(t *testing.T, source *identity.Source) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if notice, _ := source.AwaitTermination(ctx); notice != "" {
		t.Errorf("got %q", notice)
	}
}

func TestAnInstanceInStandby(t *testing.T) {
	clouds, standby := cloudmock.ForTest(t), cloudmock.VM{Provider: cloudmock.AWS, LifecycleState: "Standby"}
	onVM(t, clouds, "waits", standby, func(t *testing.T, vm *cloudmock.Instance, source *identity.Source) {
		expectWait(t, vm, source, "InService")
	})
	onVM(t, clouds, "goes on serving after the agent's upgrade", standby, func(t *testing.T, _ *cloudmock.Instance, source *identity.Source) {
		expectNoNotice(t, source)
	})
}

func TestAWarmPoolsInstanceWaitsForItsFirstState(t *testing.T) {
	onVM(t, cloudmock.ForTest(t), "", cloudmock.VM{Provider: cloudmock.AWS}, func(t *testing.T, vm *cloudmock.Instance, _ *identity.Source) {
		time.AfterFunc(20*time.Second, func() { vm.Update(func(vm *cloudmock.VM) { vm.LifecycleState = "Warmed:Stopped" }) })
		expectWait(t, vm, sourceOn(t, vm, identity.Config{WarmPool: true}), "InService")
	})
}

func TestNoticesCanGoUnread(t *testing.T) {
	for _, provider := range providers() {
		onVM(t, cloudmock.ForTest(t), "", cloudmock.VM{Provider: provider}, func(t *testing.T, vm *cloudmock.Instance, _ *identity.Source) {
			source := sourceOn(t, vm, identity.Config{IgnoreNotices: true})
			err := source.AwaitService(t.Context())
			expectNoNotice(t, source)
			if err != nil || vm.Requests("") > 0 {
				t.Errorf("got %v after %d requests", err, vm.Requests(""))
			}
		})
	}
}

func TestOnlyAUsersRestartOfThisVMAloneIsApproved(t *testing.T) {
	clouds := cloudmock.ForTest(t)
	for name, c := range map[string]struct {
		event         cloudmock.Event
		set, approved bool
	}{
		"restart":        {cloudmock.Event{Type: "Reboot", ByUser: true, Resources: []string{"ME"}}, true, true},
		"redeployment":   {cloudmock.Event{Type: "Redeploy", ByUser: true, Resources: []string{"me"}}, true, true},
		"by default":     {cloudmock.Event{Type: "Reboot", ByUser: true, Resources: []string{"me"}}, false, false},
		"the platform's": {cloudmock.Event{Type: "Reboot", Resources: []string{"me"}}, true, false},
		"shared":         {cloudmock.Event{Type: "Reboot", ByUser: true, Resources: []string{"me", "neighbour"}}, true, false},
	} {
		onVM(t, clouds, name, cloudmock.VM{Provider: cloudmock.Azure, Name: "me"}, func(t *testing.T, vm *cloudmock.Instance, _ *identity.Source) {
			source, start := sourceOn(t, vm, identity.Config{ApproveEvents: c.set}), time.Now()
			c.event.NotBefore = start.Add(15 * time.Minute)
			vm.Update(func(vm *cloudmock.VM) { vm.Events = []cloudmock.Event{c.event} })
			started := func() bool { return vm.VM().Events[0].NotBefore.IsZero() }
			if _, err := source.AwaitTermination(t.Context()); err != nil || started() || c.approved != (time.Since(start) < 5*time.Second) {
				t.Errorf("the drain began after %s, with %v; started: %t", time.Since(start), err, started())
			}
			if err := source.Approve(t.Context()); err != nil || started() != c.approved {
				t.Errorf("got %v; started: %t", err, started())
			}
		})
	}
}
