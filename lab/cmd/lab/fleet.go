package main

import (
	"fmt"

	"mesh.internal/onboarding/lab"
)

// addFleet gives a lab something to look at: real hosts, of which one fails its probe and one is cordoned, and fake ones for numbers.
func addFleet(m *lab.Mesh, plane *lab.Plane) {
	const fakes = 60
	m.AddHTTPGroup("ledger")
	m.AddGroup("billing", lab.Proxyless, m.EchoProbe())
	m.AddGroup("simulated", lab.Proxyless)
	plane.JoinFakes("simulated", 1, fakes)
	first, second, working, failing := plane.JoinHTTP("ledger", ""), plane.JoinHTTP("ledger", ""), plane.Join("billing"), plane.Join("billing")
	working.Serve()
	failing.ServeUnready()
	first.AwaitServing()
	working.AwaitServing()
	plane.Run("cordon", second.AwaitServing().Host, "--reason", "an example")
	fmt.Printf("4 real hosts and %d simulated ones have joined\n", fakes)
}
