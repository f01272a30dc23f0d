package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
)

func awaitMetric(m *lab.Mesh, base, prefix string, want float64) {
	m.Eventually(fmt.Sprint(prefix, " to be ", want), func() error {
		got, err := lab.Metric(context.Background(), base, prefix)
		if err == nil && got != want {
			err = fmt.Errorf("it is %v", got)
		}
		return err
	})
}

// joinWithMetrics returns a new host of a group, and the URL of its metrics.
func joinWithMetrics(m *lab.Mesh, plane *lab.Plane, group string) (*lab.Host, string) {
	address := fmt.Sprint("127.0.0.1:", m.Port())
	return m.StartHost(lab.HostOptions{Token: plane.Token(group), Flags: []string{"--metrics-listen", address}}), "http://" + address
}

func TestMetricsAlertsAndAuditLines(t *testing.T) {
	const alerts = "../packaging/helm/onboarding-plane/alerts.yaml"
	promtool := programs.Need(t, "promtool")
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{Flags: []string{"--lost-after=9s"}})
	replica := plane.Replicas[0]
	host, hostMetrics := joinWithMetrics(m, plane, "web")
	name := host.AwaitServing().Host
	awaitMetric(m, hostMetrics, "onboarding_agent_serving", 1)
	m.Check(process.Answers(http.DefaultClient, hostMetrics+"/readyz")(t.Context()))
	evicted := plane.Join("web")
	plane.Run("evict", evicted.AwaitServing().Host)
	evicted.Await("to be refused again", func(s lab.Status) bool { return s.Link.Failures >= 4 })
	awaitMetric(m, replica.Health, `onboarding_plane_hosts{group="web",namespace="`+m.Namespace+`",state="serving"}`, 1)

	rules, err := os.ReadFile(alerts)
	m.Check(err)
	_, err = programs.Output(exec.CommandContext(t.Context(), promtool, "check", "rules", "--lint-fatal", alerts))
	m.Check(err)
	for _, metric := range regexp.MustCompile(`onboarding_plane_\w+`).FindAllString(string(rules), -1) {
		m.Eventually("the alerts' "+metric, func() error { _, err := lab.Metric(t.Context(), replica.Health, metric); return err })
	}
	manual, err := os.ReadFile("../docs/reference/metrics.md")
	m.Check(err)
	for _, base := range []string{replica.Health, hostMetrics} {
		body, err := process.Fetch(t.Context(), http.DefaultClient, http.MethodGet, base+"/metrics")
		m.Check(err)
		own := strings.Join(regexp.MustCompile(`(?m)^(# \w+ )?onboarding_.*\n`).FindAllString(string(body), -1), "")
		lint := exec.CommandContext(t.Context(), promtool, "check", "metrics")
		lint.Stdin = strings.NewReader(own)
		if _, err := programs.Output(lint); err != nil || own == "" || strings.Contains(string(body), name) {
			t.Errorf("the metrics fail promtool (%v), or name a host:\n%s", err, own)
		}
		for _, family := range regexp.MustCompile(`# TYPE (\w+)`).FindAllStringSubmatch(own, -1) {
			if !strings.Contains(string(manual), "`"+family[1]+"`") {
				t.Errorf("docs/reference/metrics.md lacks %s", family[1])
			}
		}
	}

	for line, want := range map[string]int{`"audit":"enrol"`: 2, `"audit":"admit"`: 2, `"audit":"refuse"`: 1, `"audit":"evict"`: 1} {
		if got := strings.Count(replica.Log(), line); got != want {
			t.Errorf("the plane logged %s %d times, want %d:\n%s", line, got, want, replica.Log())
		}
	}
	if n := strings.Count(evicted.Log(), `level=WARN msg="the host does not serve" cause="an operator has evicted`); n != 1 {
		t.Errorf("the agent logged its eviction %d times:\n%s", n, evicted.Log())
	}
}

func TestAThousandReconnectsLeakNothing(t *testing.T) {
	const warmUp, reconnects = 50, 1000
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{Balanced: true, Direct: true, Flags: []string{"--profiling"}})
	replica := plane.Replicas[0]
	host, hostMetrics := joinWithMetrics(m, plane, "web")
	before := host.AwaitServing()
	metric := func(base, name string) float64 {
		value, err := lab.Metric(t.Context(), base, name)
		m.Check(err)
		return value
	}
	descriptors := func(pid int) float64 {
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		m.Check(err)
		return float64(len(open))
	}
	reconnect := func(times int) {
		for range times {
			failures := metric(hostMetrics, "onboarding_agent_link_failures_total")
			plane.Balancer.Cut()
			m.Eventually("a new link", func() error {
				return errors.Join(atLeast(metric(hostMetrics, "onboarding_agent_link_failures_total"), failures+1), atLeast(metric(hostMetrics, "onboarding_agent_link_up"), 1))
			})
		}
	}
	measure := func() map[string]float64 {
		for range 2 {
			_, err := process.Fetch(t.Context(), http.DefaultClient, http.MethodGet, replica.Health+"/debug/pprof/heap?gc=1")
			m.Check(err)
		}
		return map[string]float64{
			"agent goroutines": metric(hostMetrics, "onboarding_agent_goroutines"), "plane goroutines": metric(replica.Health, "go_goroutines"),
			"agent descriptors": descriptors(host.PID()), "plane descriptors": descriptors(replica.PID()),
			// In units of 200 KiB, so that the margin is 1 KiB for each reconnect.
			"agent heap": metric(hostMetrics, "onboarding_agent_heap_live_bytes") / (200 << 10), "plane heap": metric(replica.Health, "go_gc_heap_live_bytes") / (200 << 10),
		}
	}
	reconnect(warmUp)
	start := measure()
	reconnect(reconnects)
	m.Eventually("everything to be flat", func() error {
		end := measure()
		for what := range end {
			if end[what] > start[what]+5 {
				return fmt.Errorf("%v became %v", start, end)
			}
		}
		t.Logf("%v became %v", start, end)
		return nil
	})
	expectUndisturbed(t, host, before)
}
