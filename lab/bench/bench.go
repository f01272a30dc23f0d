// Package bench measures the built binaries in the lab. Each ratio's two sides
// take turns within one run, since only such figures compare.
package bench

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/sys/unix"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/process"
)

// Options is the size of a benchmark.
type Options struct {
	// Runs is the number of each timed start.
	Runs int
	// Hosts is the size of the fleet, and Burst how many of them join at once.
	Hosts, Burst int
	// Replicas is the least number of the plane's, for a fleet.
	Replicas int
	// Quiet is how long idleness is watched.
	Quiet time.Duration
	// SidecarMB is the size of the sidecar whose install is timed.
	SidecarMB int
	// Parts names those to run. None means all.
	Parts []string
}

// Figure is one result.
type Figure struct {
	Key   string
	Value float64
	// Detail gives the spread, and what a ratio is of.
	Detail string
}

type bench struct {
	Options
	*lab.Lab
	t      lab.T
	report func(Figure)
}

// podPart is the one part that runs in the cluster with pods. The others run in the process lab.
const podPart = "pod"

type part struct {
	name string
	run  func(*bench)
}

// The fleet comes last, since the API server and istiod take long to get over it.
func labParts() []part {
	return []part{
		{"agent", (*bench).agent}, {"start", (*bench).starts}, {"request", (*bench).firstRequests}, {"withdraw", (*bench).withdrawals},
		{"cloud-init", (*bench).cloudInit}, {"tunnel", (*bench).tunnel}, {"propagation", (*bench).propagation}, {"fleet", (*bench).fleet},
	}
}

// Parts names the parts, in the order in which they run.
func Parts() []string {
	names := []string{podPart}
	for _, each := range labParts() {
		names = append(names, each.name)
	}
	return names
}

func (o Options) wants(name string) bool { return len(o.Parts) == 0 || slices.Contains(o.Parts, name) }

// NeedsPods reports whether RunWithPods has anything to measure.
func (o Options) NeedsPods() bool { return o.wants(podPart) }

// NeedsLab reports whether Run has.
func (o Options) NeedsLab() bool {
	return slices.ContainsFunc(labParts(), func(each part) bool { return o.wants(each.name) })
}

// Run gives report each figure of the process lab, as soon as it is known. The lab must be idle.
func Run(t lab.T, l *lab.Lab, options Options, report func(Figure)) {
	b := &bench{Options: options, Lab: l, t: t, report: report}
	for _, each := range labParts() {
		if b.wants(each.name) {
			t.Logf("measuring: %s", each.name)
			each.run(b)
		}
	}
}

func (b *bench) record(key string, value float64, format string, args ...any) {
	b.report(Figure{key, value, fmt.Sprintf(format, args...)})
	b.t.Logf("  %s = %v  %s", key, Round(value), fmt.Sprintf(format, args...))
}

func (b *bench) recordRatio(key, unit string, ours, baseline samples) {
	b.record(key, ours.at(0.5)/baseline.at(0.5), "%s ÷ %s %s", ours, baseline, unit)
}

// mesh returns a mesh, and a function that ends its processes before the next part.
func (b *bench) mesh() (*lab.Mesh, func()) {
	m := b.NewMesh(b.t)
	return m, func() {
		for _, each := range m.Processes.Processes() {
			each.KillAll()
		}
	}
}

// Print writes the figures as a table, with a verdict on each that has a target.
func Print(out io.Writer, figures []Figure) error {
	most := map[string]float64{
		"vm_over_pod_start": 0.7, "vm_over_pod_latency": 1.05, "sidecar_download_mb": 60, "agent_rss_mib": 24, "agent_binary_mb": 24,
		"withdraw_ms": 25, "idle_writes_per_host": 0, "plane_total_kib_per_host": 130, "plane_idle_cores": 0.15, "reconnect_entries_written": 0,
		"join_ratio": 1.5, "restart_ratio": 1.2, "first_request_ratio": 1.25, "agent_idle_cpu_percent": 0.1,
	}
	least := map[string]float64{"vm_over_pod_throughput": 0.95, "hosts_held": 10000}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "KEY\tRESULT\tTARGET\t\tMEDIAN (QUARTILES)")
	for _, f := range figures {
		target, verdict := "", ""
		if limit, ok := most[f.Key]; ok {
			target, verdict = fmt.Sprint("≤ ", limit), map[bool]string{true: "met", false: "MISSED"}[f.Value <= limit]
		} else if limit, ok := least[f.Key]; ok {
			target, verdict = fmt.Sprint("≥ ", limit), map[bool]string{true: "met", false: "MISSED"}[f.Value >= limit]
		}
		fmt.Fprintf(table, "%s\t%.5g\t%s\t%s\t%s\n", f.Key, Round(f.Value), target, verdict, f.Detail)
	}
	return table.Flush()
}

// Round keeps three decimals.
func Round(value float64) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'f', 3, 64), 64)
	return rounded
}

type samples []float64

func (s *samples) addTime(d time.Duration) { *s = append(*s, float64(d)/float64(time.Millisecond)) }

func (s samples) at(quantile float64) float64 {
	return slices.Sorted(slices.Values(s))[int(quantile*float64(len(s)-1)+0.5)]
}

func (s samples) String() string {
	return fmt.Sprintf("%.1f (%.1f–%.1f)", s.at(0.5), s.at(0.25), s.at(0.75))
}

// procField returns a number from /proc/PID/status.
func procField(m *lab.Mesh, pid int, name string) float64 {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	m.Check(err)
	_, rest, _ := strings.Cut(string(text), "\n"+name+":")
	value, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
	m.Check(err)
	return value
}

// cpuTime is what a process has used, to the nanosecond.
func cpuTime(m *lab.Mesh, pid int) time.Duration {
	var now unix.Timespec
	// This is clock_getcpuclockid(3).
	m.Check(unix.ClockGettime(int32(^pid<<3|2), &now))
	return time.Duration(now.Nano())
}

// spin waits for a condition with a finer grain than Eventually.
func spin(m *lab.Mesh, what string, done func() bool) {
	for deadline := time.Now().Add(process.Patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			m.Check(fmt.Errorf("gave up waiting for %s", what))
		}
	}
}
