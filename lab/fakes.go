package lab

import (
	"fmt"
	"net"
	"sync"

	"mesh.internal/onboarding/lab/fakeagent"
)

// JoinFakes holds the links of some fake hosts of a group until the test ends. Their addresses follow from their numbers, which start at first.
func (p *Plane) JoinFakes(group string, first, count int) (hosts []*fakeagent.Host) {
	m := p.mesh
	m.t.Helper()
	maker, err := fakeagent.NewMaker(p.Token(group, fmt.Sprint("--uses=", count)))
	m.Check(err)
	var links sync.WaitGroup
	m.t.Cleanup(links.Wait)
	for n := range count {
		host := maker.Host(first+n, new(net.Dialer))
		links.Go(func() { host.Hold(m.t.Context(), host.Oblige) })
		hosts = append(hosts, host)
	}
	return hosts
}
