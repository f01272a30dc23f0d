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
	"strings"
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

func write(w io.Writer, s *control.Status) {
	family := func(name, kind, help string) string {
		name = "onboarding_agent_" + name
		fmt.Fprintf(w, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, help, kind)
		return name
	}
	fmt.Fprintf(w, "%s{version=%s,sidecar_version=%s,mode=%s} 1\n", family("info", "gauge", "What the host runs."),
		quote(s.AgentVersion), quote(s.Sidecar.Version), quote(s.Sidecar.Mode))
	fmt.Fprintln(w, family("serving", "gauge", "Whether the host gets traffic."), bit(s.Serving))
	fmt.Fprintln(w, family("link_up", "gauge", "Whether the link to the plane is up."), bit(s.Link.Connected))
	fmt.Fprintln(w, family("link_failures_total", "counter", "Links that ended or could not be made."), s.Link.Failures)
	fmt.Fprintln(w, family("clock_skew_seconds", "gauge", "How far the host's clock is ahead of the plane's."), s.Link.ClockSkewSeconds)
	fmt.Fprintln(w, family("sidecar_ready", "gauge", "Whether the sidecar can carry traffic."), bit(s.SidecarReady))
	fmt.Fprintln(w, family("sidecar_crashes_total", "counter", "Unplanned exits of the sidecar."), s.Sidecar.Crashes)
	fmt.Fprintln(w, family("sidecars_draining", "gauge", "Replaced sidecars that still hold connections."), len(s.Sidecar.Draining))
	if expiry := s.Sidecar.CertificateExpiresAt; !expiry.IsZero() {
		fmt.Fprintln(w, family("certificate_expiry_timestamp_seconds", "gauge", "When the sidecar's certificate expires."), expiry.Unix())
	}
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(heap)
	fmt.Fprintln(w, family("heap_live_bytes", "gauge", "Heap that the last garbage collection kept."), heap[0].Value.Uint64())
	fmt.Fprintln(w, family("goroutines", "gauge", "Goroutines that exist."), runtime.NumGoroutine())
	name := family("check_broken", "gauge", "Whether a step of doctor is broken.")
	for _, result := range s.Checks {
		fmt.Fprintf(w, "%s{check=%s} %d\n", name, quote(string(result.Name)), bit(result.State == check.Broken))
	}
}

func bit(set bool) int {
	if set {
		return 1
	}
	return 0
}

func quote(value string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(value) + `"`
}
