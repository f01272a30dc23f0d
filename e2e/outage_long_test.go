//go:build long

package e2e

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/cluster"
)

// These run at the default timers.
const defaultLostAfter = 30 * time.Second

// After an outage of the API server, informers return much later than Leases do. Holding the watches back makes that certain.
func TestLongStaleCachesAfterAnOutageWithdrawNobody(t *testing.T) {
	m := newPrivateMesh(t, cluster.IstiodOptions{})
	plane := m.StartPlane(lab.PlaneOptions{Replicas: 2})
	gates := []func(bool){}
	for _, replica := range plane.Replicas {
		gates = append(gates, gateWatch(t, m, replica, "workloadautoregistrations").Store)
	}
	const groups = 12
	for i := range groups {
		m.AddGroup(fmt.Sprint("g", i), lab.Proxyless)
		joinWitnesses(t, m, plane, fmt.Sprint("g", i), i+1, 1)
	}
	before := entryVersions(m)
	plane.Balancer.Refuse()
	awaitConnected(m, m.Entries()[0].Name, "False", "")
	time.Sleep(2 * time.Second)
	for _, hold := range gates {
		hold(true)
	}
	m.APIServer.Pause()
	time.Sleep(defaultLostAfter)
	m.APIServer.Resume()
	plane.Balancer.Restore()
	// One write that the caches miss is enough to make every later one conflict.
	for _, record := range m.Registrations() {
		record.Annotations = map[string]string{"example.com/touched": "yes"}
		_ = m.Client.Update(t.Context(), &record)
	}
	time.Sleep(defaultLostAfter + 20*time.Second)
	for _, record := range m.Registrations() {
		if record.Status.ActiveAgentConnection == nil {
			t.Errorf("%s is back, and not on record as connected", record.Name)
		}
	}
	for _, hold := range gates {
		hold(false)
	}
	time.Sleep(5 * time.Second)
	if after := entryVersions(m); !maps.Equal(before, after) {
		t.Errorf("the entries were written: %v became %v", before, after)
	}
}

func TestLongBrokenLoadBalancerTakesNoSmallGroupOut(t *testing.T) {
	m := newMesh(t)
	e := startEchoMesh(t, m, lab.PlaneOptions{Direct: true, Balanced: true}, 2)
	load := e.client.StartLoad()
	expectNoWithdrawal(t, m, "server", defaultLostAfter+15*time.Second, e.plane.Balancer.BlackHole)
	expectNoWithdrawal(t, m, "server", 0, func() {
		e.plane.Balancer.Restore()
		for _, host := range e.hosts {
			host.Await("to link again", linked)
		}
	})
	load.StopClean()
}

func TestLongHostThatStopsWhileThePlaneIsDownIsWithdrawnInTime(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{})
	hosts := joinWitnesses(t, m, plane, "web", 1, 2)
	plane.Replicas[0].Kill()
	hosts[1].die()
	m.Check(plane.Replicas[0].Start(t.Context()))
	back := time.Now()
	awaitHealthy(m, "web", 1)
	took := time.Since(back)
	// The last two seconds are for this test's own polling.
	t.Logf("withdrawn %s after the plane was back", took)
	if took > defaultLostAfter+2*time.Second {
		t.Errorf("that is too late")
	}
}

func TestLongBrakeLetsGoOfHostsThatAreReallyGone(t *testing.T) {
	m := newMesh(t)
	m.AddHTTPGroup("envoy")
	m.AddGroup("replaced", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{})
	var envoys []lab.HTTPHost
	for i := range 4 {
		envoys = append(envoys, plane.JoinHTTP("envoy", fmt.Sprint("vm", i)))
	}
	awaitHealthy(m, "envoy", 4)
	for _, host := range joinWitnesses(t, m, plane, "replaced", 1, 10) {
		host.die()
	}
	for _, host := range envoys[1:] {
		host.KillAll()
	}
	joinWitnesses(t, m, plane, "replaced", 11, 8)
	awaitHealthy(m, "replaced", 8)
	awaitHealthy(m, "envoy", 1)
}

func TestLongProxylessCallerHearsOfAWithdrawalSoonAfterAnOutage(t *testing.T) {
	m := newMesh(t)
	e := startEchoMesh(t, m, lab.PlaneOptions{}, 2)
	e.plane.Replicas[0].Kill()
	e.servers[1].SetReady(false)
	time.Sleep(2 * time.Minute)
	m.Check(e.plane.Replicas[0].Start(t.Context()))
	back := time.Now()
	e.client.AwaitServers(e.hosts[0])
	took := time.Since(back)
	t.Logf("callers stopped reaching it %s after the plane was back", took)
	if took > defaultLostAfter {
		t.Errorf("that is too late")
	}
}
