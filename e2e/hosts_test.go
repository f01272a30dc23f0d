package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/process"
)

func TestHostsWatchFollowsOneGroup(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	m.AddGroup("other", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{})
	watch, err := m.Processes.Start(t.Context(), process.Spec{Name: "watch", Command: []string{
		m.PlaneCommand, "hosts", "--watch", "--group", m.Namespace + "/web", "--kubeconfig", m.Kubeconfig, "--plane-namespace", plane.Namespace,
	}})
	m.Check(err)
	awaitLastLine := func(pattern string) {
		m.Eventually("the watch to show "+pattern, func() error {
			if screens := watch.Log(); !regexp.MustCompile(pattern + `.*\n$`).MatchString(screens) {
				return fmt.Errorf("it shows:\n%s", screens)
			}
			return nil
		})
	}
	awaitLastLine("No host matches")
	stranger, name := plane.Join("other").AwaitServing().Host, plane.Join("web").AwaitServing().Host
	awaitLastLine(name + " +serving")
	plane.Run("cordon", name)
	awaitLastLine(name + " +cordoned")

	watch.Signal(syscall.SIGINT)
	if code, err := watch.Wait(t.Context()); code != 0 || err != nil || strings.Contains(watch.Log(), stranger) {
		t.Errorf("the watch ended with %d and %v, having shown:\n%s", code, err, watch.Log())
	}
}
