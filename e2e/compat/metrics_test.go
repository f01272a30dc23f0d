package compat

import (
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/control"
	agentmetrics "mesh.internal/onboarding/agent/metrics"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/lab/promised"
	planemetrics "mesh.internal/onboarding/plane/metrics"
)

func TestPromisedMetrics(t *testing.T) {
	var lines []string
	for _, url := range []string{serveAgentMetrics(t), servePlaneMetrics(t)} {
		page, err := process.Fetch(t.Context(), http.DefaultClient, http.MethodGet, url+"/metrics")
		programs.Check(t, err)
		for _, family := range regexp.MustCompile(`(?m)^# TYPE (.*)`).FindAllStringSubmatch(string(page), -1) {
			lines = append(lines, family[1])
		}
		for _, series := range regexp.MustCompile(`(?m)^(\w+)\{(.*)\}`).FindAllStringSubmatch(string(page), -1) {
			for _, label := range regexp.MustCompile(`(\w+)="`).FindAllStringSubmatch(series[2], -1) {
				lines = append(lines, series[1]+" has the label "+label[1])
			}
		}
	}
	promised.List{File: "metrics.txt", Promise: "metrics keep their names, types and labels"}.Check(t, lines, *update)
}

func serveAgentMetrics(t *testing.T) (url string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	programs.Check(t, err)
	// Some series appear only with a check or a certificate.
	status := &control.Status{Checks: check.NewList(""), Sidecar: control.Sidecar{CertificateExpiresAt: time.Now()}}
	go agentmetrics.Serve(t.Context(), listener, func() *control.Status { return status })
	return "http://" + listener.Addr().String()
}

func servePlaneMetrics(t *testing.T) (url string) {
	registry := prometheus.NewRegistry()
	// A metric with labels is exported only once it has a series.
	for field, metric := range reflect.ValueOf(*planemetrics.New(registry)).Fields() {
		get := metric.MethodByName("GetMetricWithLabelValues")
		if !get.IsValid() {
			continue
		}
		// It does not say how many labels it has, but refuses any other number.
		const most = 16
		values := slices.Repeat([]reflect.Value{reflect.ValueOf("any")}, most)
		for !get.Call(values)[1].IsNil() {
			if len(values) == 0 {
				t.Fatalf("%s takes no number of labels up to %d", field.Name, most)
			}
			values = values[1:]
		}
	}
	server := httptest.NewServer(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	t.Cleanup(server.Close)
	return server.URL
}
