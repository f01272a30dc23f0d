//go:build long

package pods

import (
	"strings"
	"testing"
	"time"

	"mesh.internal/onboarding/lab/bench"
)

// This keeps the rest of `make bench` working. It judges only the figure that does not depend on the machine.
func TestLongBenchmarkComparesAVMWithAPod(t *testing.T) {
	got := map[string]float64{}
	bench.RunWithPods(t, sharedCluster(t), bench.Options{Runs: 1, Quiet: 10 * time.Second}, func(figure bench.Figure) { got[figure.Key] = figure.Value })
	for key := range strings.FieldsSeq(`vm_over_pod_start vm_over_pod_latency vm_over_pod_throughput sidecar_download_mb swap_takeover_s swap_s swap_peak_mib`) {
		if got[key] <= 0 {
			t.Errorf("%s is %v", key, got[key])
		}
	}
	if got["sidecar_download_mb"] > 60 {
		t.Errorf("a new host downloads %.0f MB", got["sidecar_download_mb"])
	}
}
