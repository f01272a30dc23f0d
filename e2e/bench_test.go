package e2e

import (
	"strings"
	"testing"
	"time"

	"mesh.internal/onboarding/lab/bench"
	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/programs"
)

// This keeps `make bench` working. It judges only the figures that do not depend on the machine.
func TestBenchmarkRunsSmall(t *testing.T) {
	programs.NeedRoot(t, "boot a host")
	m := newPrivateMesh(t, cluster.IstiodOptions{})
	got := map[string]float64{}
	options := bench.Options{Runs: 1, Hosts: 20, Burst: 10, Replicas: 2, Quiet: time.Second, SidecarMB: 1}
	bench.Run(t, m.Lab, options, func(figure bench.Figure) { got[figure.Key] = figure.Value })
	for key := range strings.FieldsSeq(`join_ratio restart_ratio first_request_ratio withdraw_ms agent_rss_mib agent_binary_mb agent_idle_cpu_percent
		hosts_held plane_total_kib_per_host plane_idle_cores idle_writes_per_host reconnect_s reconnect_tunnels_s reconnect_recorded_s reconnect_entries_written
		growth_time_ratio growth_cpu_ratio growth_memory_ratio withdraw_to_envoy_ms install_s cloud_init_s tunnel_mb_per_s`) {
		if _, found := got[key]; !found {
			t.Errorf("there is no %s", key)
		}
	}
	if got["hosts_held"] != 20 || got["idle_writes_per_host"] != 0 || got["reconnect_entries_written"] != 0 {
		t.Errorf("the figures are %v", got)
	}
}
