// Package metrics serves the agent's status to Prometheus and to health checks.
// It writes the text format itself, which keeps the client library out of the agent.
package metrics

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"runtime/metrics"
	"strconv"
	"strings"
	"sync"
	"time"

	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/control"
)

// Serve answers on a listener until ctx ends. status gives nil until there is one.
func Serve(ctx context.Context, listener net.Listener, status func() *control.Status) {
	server := &http.Server{ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, MaxHeaderBytes: 16 << 10}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch now := status(); {
		case now == nil, r.URL.Path == "/readyz" && !now.Serving:
			http.Error(w, "not serving", http.StatusServiceUnavailable)
		case r.URL.Path == "/readyz", r.URL.Path == "/healthz":
			fmt.Fprintln(w, "ok")
		case r.URL.Path == "/metrics":
			w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
			write(w, now)
		default:
			http.NotFound(w, r)
		}
	})
	context.AfterFunc(ctx, func() { _ = server.Close() })
	_ = server.Serve(listener)
}

func write(w io.Writer, host *control.Status) {
	declare := func(name, kind, help string) string {
		name = "onboarding_agent_" + name
		fmt.Fprintf(w, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, help, kind)
		return name
	}
	// family writes a series for each of several workloads, or one with no such label for a whole host.
	family := func(name, kind, help string, series func(s control.Status, add func(value float64, labels ...string))) {
		declared := sync.OnceValue(func() string { return declare(name, kind, help) })
		for _, s := range host.Each() {
			series(s, func(value float64, labels ...string) {
				if s.Workload != nil {
					labels = append(labels, "workload="+quote(s.Workload.Name))
				}
				fmt.Fprintln(w, declared()+strings.TrimSuffix("{"+strings.Join(labels, ",")+"}", "{}"), strconv.FormatFloat(value, 'f', -1, 64))
			})
		}
	}
	plain := func(name, kind, help string, value func(control.Status) float64) {
		family(name, kind, help, func(s control.Status, add func(float64, ...string)) { add(value(s)) })
	}
	family("info", "gauge", "Always 1. The labels give the versions and the mode.", func(s control.Status, add func(float64, ...string)) {
		add(1, "version="+quote(s.AgentVersion), "sidecar_version="+quote(s.Sidecar.Version), "mode="+quote(s.Sidecar.Mode))
	})
	plain("serving", "gauge", "Whether the host gets traffic.", func(s control.Status) float64 { return bit(s.Serving) })
	plain("link_up", "gauge", "Whether the agent is connected to the plane.", func(s control.Status) float64 { return bit(s.Link.Connected) })
	plain("link_failures_total", "counter", "Connections to the plane that ended or could not be made.", func(s control.Status) float64 { return float64(s.Link.Failures) })
	plain("clock_skew_seconds", "gauge", "How far the host's clock is ahead of the plane's.", func(s control.Status) float64 { return s.Link.ClockSkewSeconds })
	plain("sidecar_ready", "gauge", "Whether the sidecar can carry traffic.", func(s control.Status) float64 { return bit(s.SidecarReady) })
	plain("sidecar_crashes_total", "counter", "Unplanned exits of the sidecar.", func(s control.Status) float64 { return float64(s.Sidecar.Crashes) })
	plain("sidecars_draining", "gauge", "Replaced sidecars that still hold connections.", func(s control.Status) float64 { return float64(len(s.Sidecar.Draining)) })
	family("certificate_expiry_timestamp_seconds", "gauge", "When the sidecar's certificate expires.", func(s control.Status, add func(float64, ...string)) {
		if expiry := s.Sidecar.CertificateExpiresAt; !expiry.IsZero() {
			add(float64(expiry.Unix()))
		}
	})
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(heap)
	fmt.Fprintln(w, declare("heap_live_bytes", "gauge", "Heap that the last garbage collection kept."), heap[0].Value.Uint64())
	fmt.Fprintln(w, declare("goroutines", "gauge", "Goroutines that exist."), runtime.NumGoroutine())
	family("check_broken", "gauge", "Whether each check of the doctor command fails.", func(s control.Status, add func(float64, ...string)) {
		for _, result := range s.Checks {
			add(bit(result.State == check.Broken), "check="+quote(string(result.Name)))
		}
	})
}

func bit(set bool) float64 {
	if set {
		return 1
	}
	return 0
}

func quote(value string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(value) + `"`
}
