package main

import (
	"fmt"
	"os/exec"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/programs"
)

// demoWithProcesses needs no root, so its hosts are in explicit mode.
func demoWithProcesses(s screen) {
	kubectl, err := programs.Find(s.t.Context(), "kubectl")
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	s.step("Starting etcd, the Kubernetes API server and istiod")
	m := startMesh(s.t)
	m.AddHTTPGroup("ledger")
	m.AddHTTPGroup("web")
	s.step("Starting the plane")
	plane := m.StartPlane(lab.PlaneOptions{Download: true})

	s.step("Joining two hosts in explicit mode, each with a token from `onboarding-plane token create`")
	ledger, web := plane.JoinHTTP("ledger", "ledger"), plane.JoinHTTP("web", "web")
	for _, host := range []lab.HTTPHost{ledger, web} {
		status := host.AwaitServing()
		s.show(fmt.Sprintf("%s installed sidecar %s from the plane, and serves", status.Host, status.Sidecar.Version))
	}

	s.step("kubectl get workloadautoregistrations -n demo -o wide")
	table, err := programs.Output(exec.CommandContext(s.t.Context(), kubectl, "--kubeconfig", m.Kubeconfig,
		"--cache-dir", m.Processes.Dir, "get", "workloadautoregistrations", "-n", m.Namespace, "-o", "wide"))
	m.Check(err)
	s.show(table)

	s.step("web calls ledger: HTTP through both Envoys, under STRICT mutual TLS")
	toLedger := web.Caller("ledger")
	s.showCall(toLedger.AwaitServers(ledger.Host), m.Identity("web"), m.Identity("ledger"))

	s.step("An AuthorizationPolicy denies web")
	m.Apply(denyPolicy("ledger", m.Identity("web")))
	s.showDenial(func() error {
		_, err := toLedger.Call()
		return err
	})

	s.step("ledger can still call web")
	s.showCall(ledger.Caller("web").AwaitServers(web.Host), m.Identity("ledger"), m.Identity("web"))
}
