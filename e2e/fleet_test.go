package e2e

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/fakeagent"
)

func TestSlowReturnFromADeadReplicaWithdrawsOnlyWhoStaysAway(t *testing.T) {
	// The slow ones are too few for the brake, and take twice as long as a host may be silent.
	const (
		lostAfter   = 9 * time.Second
		hosts, slow = 20, 9
	)
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{Flags: []string{"--lost-after", lostAfter.String()}})
	fakeAgents, err := fakeagent.NewMaker(plane.Token("web", "--uses", fmt.Sprint(hosts)))
	m.Check(err)
	var (
		links   sync.WaitGroup
		allowed atomic.Int64
		last    *fakeagent.Host
	)
	t.Cleanup(links.Wait)
	allowed.Store(hosts)
	for n := 1; n <= hosts; n++ {
		host := fakeAgents.Host(n, &net.Dialer{Control: func(string, string, syscall.RawConn) error {
			if int64(n) > allowed.Load() {
				return errors.New("not yet")
			}
			return nil
		}})
		links.Go(func() { host.Hold(t.Context(), host.Oblige) })
		last = host
	}
	var absent string
	m.Eventually("every host to serve", func() error {
		serving := 0
		for _, entry := range m.Entries() {
			if lab.Healthy(entry) {
				serving++
			}
			if entry.Spec.GetAddress() == last.Address {
				absent = entry.Name
			}
		}
		return atLeast(serving, hosts)
	})
	before := entryVersions(m)

	allowed.Store(hosts - slow)
	plane.Replicas[0].Kill()
	m.Check(plane.Replicas[0].Start(t.Context()))
	for pace := time.Tick(lostAfter / 4); allowed.Load() < hosts-1; allowed.Add(1) {
		<-pace
	}
	awaitWithdrawn(m, absent)
	after := entryVersions(m)
	after[absent] = before[absent]
	if !maps.Equal(before, after) {
		t.Errorf("hosts that were on their way back had their entries written:\n%v\n%v", before, after)
	}
}
