//go:build long

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/browser"
	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/fakeagent"
)

func TestLongDashboardStaysQuickAtTenThousandHosts(t *testing.T) {
	const groups, size = 20, 500
	m := newSerialMesh(t, cluster.IstiodOptions{})
	plane := m.StartPlane(lab.PlaneOptions{Flags: []string{"--lost-after=2m"}})
	user := plane.AddUser("operator", "operator")
	var last []*fakeagent.Host
	for i := range groups {
		name := fmt.Sprint("group", i)
		m.AddGroup(name, lab.Proxyless)
		last = plane.JoinFakes(name, 1+i*size, size)
		if i == 0 {
			// The hosts have their boot config, and no sidecar that needs istiod.
			awaitHealthy(m, name, size)
			m.Istiod.Kill()
		}
		// Links come up much faster than two cores can register them, so the whole backlog would outlast one wait.
		awaitMetric(m, plane.Replicas[0].Health, fmt.Sprintf(`onboarding_plane_hosts{group=%q,namespace=%q,state="serving"}`, name, m.Namespace), size)
	}
	awaitOutput(m, func(args ...string) (string, error) {
		out, err := user.Try(args...)
		return fmt.Sprint(strings.Count(out, "\n") + 1), err
	}, "hosts --state serving -o name", fmt.Sprint(groups*size))

	tab := browser.Open(t)
	timed := func(what string, limit time.Duration, do func()) {
		began := time.Now()
		do()
		took := time.Since(began).Round(time.Millisecond)
		t.Logf("%s: %s", what, took)
		if took > limit {
			t.Errorf("%s took over %s", what, limit)
		}
	}
	var d dashboard
	timed("the command's start to the first page", time.Minute, func() {
		d = openDashboard(t, m, tab, user)
		d.Await("h1", "All 10,000 hosts are serving")
	})
	timed("a reload", 5*time.Second, func() {
		d.Visit(d.url)
		d.Await("h1", "All 10,000 hosts are serving")
	})
	timed("a fault to the page", 10*time.Second, func() {
		last[0].Say(func(state *onboardingv1.HostState) {
			state.Health = &onboardingv1.Health{Reason: onboardingv1.HealthProbeFailed}
		})
		d.Await("h1", "1 of 10,000 hosts in trouble")
	})
	d.look("ten-thousand")
	timed("a search, typed key by key", 5*time.Second, func() {
		d.typeSearch("vm7777-")
		d.Await("h1", "1 host with")
	})
	timed("a host's page", 5*time.Second, func() {
		d.Press(kb.Enter + kb.Enter)
		d.Await("main", "Facts")
	})
	timed("the command `hosts`", time.Minute, func() { user.Run("hosts") })
}
