// Package metrics is what the plane tells Prometheus. No series names a host.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Metrics are the plane's own series.
type Metrics struct {
	Links          prometheus.Gauge
	Tunnels        prometheus.Gauge
	Downloads      prometheus.Gauge
	Admissions     *prometheus.CounterVec
	Refusals       *prometheus.CounterVec
	FailedRechecks *prometheus.CounterVec
	// Only the leader exports these.
	Hosts, Unhealthy, Lost, Absent, Braked, Answering, Rejecting, Rollouts *GroupGauge
}

// New registers the series.
func New(registerer prometheus.Registerer) *Metrics {
	factory := promauto.With(prometheus.WrapRegistererWithPrefix("onboarding_plane_", registerer))
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return factory.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	}
	ofGroups := func(name, help string, more ...string) *GroupGauge {
		return &GroupGauge{GaugeVec: gauge(name, help, append([]string{"namespace", "group"}, more...)...)}
	}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	return &Metrics{
		Links:          gauge("links", "Hosts whose agent is connected to this replica.").WithLabelValues(),
		Tunnels:        gauge("tunnels", "Sidecar connections that this replica carries to istiod.").WithLabelValues(),
		Downloads:      gauge("downloads", "Sidecar downloads in progress on this replica.").WithLabelValues(),
		Admissions:     counter("admissions_total", "Agent connections accepted, by kind of identity.", "identity"),
		Refusals:       counter("refusals_total", "Streams refused or ended, by reason.", "reason"),
		FailedRechecks: counter("failed_cloud_rechecks_total", "Look-ups of connected cloud hosts that failed, by kind of identity.", "identity"),
		Hosts:          ofGroups("hosts", "Registered hosts, by whether they are serving, withdrawn or disconnected. A cordoned host is withdrawn.", "state"),
		Unhealthy:      ofGroups("unhealthy_hosts", "Connected hosts that get no traffic, and that nobody has cordoned."),
		Lost:           ofGroups("lost_hosts", "Hosts whose heartbeats stopped and that have not returned, unless they are cordoned, evicted, forgotten or ephemeral."),
		Absent:         ofGroups("absent_hosts", "Enrolled hosts that have no registration."),
		Braked:         ofGroups("braked_hosts", "Hosts that stay in rotation because most of their group disconnected or lost admission at once."),
		Answering:      ofGroups("silent_answering_hosts", "Disconnected hosts that keep their traffic because their sidecar answers."),
		Rejecting:      ofGroups("config_rejected_hosts", "Hosts whose Envoy rejects configuration from istiod."),
		Rollouts:       ofGroups("rollout_halted", "1 while a change to a group's sidecars or agents is halted or blocked, or its new probe fails."),
	}
}
