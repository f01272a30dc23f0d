package dashboard

import (
	"fmt"
	"testing"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/fleet"
)

func TestOnlyAFaultIsTrouble(t *testing.T) {
	for _, c := range []struct {
		host fleet.Host
		want bool
	}{
		{fleet.Host{State: fleet.Serving}, false},
		{fleet.Host{State: fleet.Serving, RejectedConfig: "a bad filter"}, true},
		{fleet.Host{State: fleet.Withdrawn, Reason: onboardingv1.HealthSwitching}, false},
		{fleet.Host{State: fleet.Withdrawn, Reason: onboardingv1.HealthProbeFailed}, true},
		{fleet.Host{State: fleet.Cordoned}, false},
		{fleet.Host{State: fleet.Disconnected}, true},
		{fleet.Host{State: fleet.Absent}, false},
		{fleet.Host{State: fleet.Absent, Absence: onboarding.AbsenceLost}, true},
	} {
		if troubled(&c.host) != c.want {
			t.Errorf("a host that is %s with the reason %q is in trouble: %t", c.host.State, c.host.Reason, !c.want)
		}
	}
}

func TestOverviewOfALargeFleetIsSmallAndHasTheWorstFirst(t *testing.T) {
	var now snapshot
	for i := range 10_000 {
		now.hosts = append(now.hosts, fleet.Host{
			Namespace: "shop", Name: fmt.Sprint("vm", i), Group: fmt.Sprint("group", min(i, 99)), State: fleet.Serving, AgentVersion: fmt.Sprint(i),
		})
	}
	now.hosts[9_999].State = fleet.Disconnected
	o := summarise(now, "")
	if first := o.Groups[0]; o.Hosts != 10_000 || o.Troubled != 1 || o.AllGroups != 100 || len(o.Groups) != maxGroups || len(o.Agents) > 9 ||
		len(first.Cells) != maxCells || first.Cells[0].Name != "shop/vm9999" || o.Worst[0].Name != "shop/vm9999" {
		t.Errorf("it has %+v, %d groups, and first %v", o.tally, len(o.Groups), first.Cells[0])
	}
}
