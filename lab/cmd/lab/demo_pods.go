package main

import (
	"fmt"

	"mesh.internal/onboarding/lab/podcluster"
	"mesh.internal/onboarding/lab/programs"
)

// demoWithPods returns false, and says why, if this machine cannot run pods.
func demoWithPods(s screen) bool {
	s.step("Starting a Kubernetes node, and Istio from its chart")
	c, err := podcluster.Start(s.t.Context())
	if programs.IsUnavailable(err) {
		s.show(fmt.Sprintf("%v\nThe demo goes on without pods.", err))
		return false
	}
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	s.t.Cleanup(func() {
		if err := c.Close(); err != nil {
			s.t.Errorf("cannot clean up: %v", err)
		}
	})
	c.Disposable = true
	m := c.NewMesh(s.t, "demo")

	s.step("Installing the plane from its chart, and starting the pod web")
	m.AddPod("web", "")
	m.AddGroup("ledger", "")
	m.InstallPlane(c.Current)
	pod := m.Pod("web")

	s.step("Booting the VM ledger, and pasting the line from `onboarding-plane token create` there")
	vm := m.BootHost("ledger", "")
	s.show(vm.Run(m.JoinLine(c.Current, "ledger")))

	s.step("onboarding-plane hosts")
	s.show(m.Run(fmt.Sprintf("%q hosts", c.Current.Command)))

	s.step("The pod calls the VM: HTTP through both Envoys, under STRICT mutual TLS")
	toVM := m.Address("ledger", podcluster.HTTPPort)
	s.showCall(pod.AwaitCall(toVM, vm.Name), m.Identity("web"), m.Identity("ledger"))

	s.step("An AuthorizationPolicy denies the pod")
	m.Apply(denyPolicy("ledger", m.Identity("web")))
	s.showDenial(func() error {
		_, err := pod.Try("curl -sS --fail-with-body " + toVM)
		return err
	})

	s.step("The VM calls the pod")
	s.showCall(vm.AwaitCall(m.Address("web", podcluster.HTTPPort), pod.Name), m.Identity("ledger"), m.Identity("web"))
	return true
}
