package e2e

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	networking "istio.io/client-go/pkg/apis/networking/v1"
	core "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
)

// prometheus is a real one, which scrapes a plane and its hosts.
type prometheus struct {
	*lab.Mesh
	t   *testing.T
	url string
}

// startPrometheus does with the chart's ScrapeConfig what the Prometheus Operator would. Its alerts fire after 2 s.
func startPrometheus(t *testing.T, m *lab.Mesh, plane *lab.Plane) prometheus {
	chart := filepath.Join("..", cluster.Chart)
	rendered, err := programs.Output(exec.CommandContext(t.Context(), programs.Need(t, "helm"), "template", chart, "--namespace", plane.Namespace,
		"--set", "advertise.host=a,allNamespaces=true,monitoring.scrapeHosts=true", "--show-only", "templates/monitoring.yaml"))
	m.Check(err)
	var scrape struct {
		Spec struct {
			HTTPSDConfigs []struct {
				URL           string
				Authorization struct {
					Type        string
					Credentials struct{ Name, Key string }
				}
			}
			Relabelings []struct{ TargetLabel, Replacement string }
		}
	}
	m.Check(yaml.Unmarshal([]byte(rendered), &scrape))
	source, relabeling, replica := scrape.Spec.HTTPSDConfigs[0], scrape.Spec.Relabelings[0], plane.Replicas[0]
	var secret core.Secret
	m.Eventually("the token", func() error {
		return m.Client.Get(t.Context(), client.ObjectKey{Namespace: plane.Namespace, Name: source.Authorization.Credentials.Name}, &secret)
	})
	alerts, err := os.ReadFile(filepath.Join(chart, "alerts.yaml"))
	dir, address := t.TempDir(), fmt.Sprint("127.0.0.1:", m.Port())
	m.Check(errors.Join(err, os.WriteFile(filepath.Join(dir, "alerts.yaml"), regexp.MustCompile(`for: \w+`).ReplaceAll(alerts, []byte("for: 2s")), 0o600),
		os.WriteFile(filepath.Join(dir, "config.yaml"), fmt.Appendf(nil, `
global: {scrape_interval: 3s, scrape_timeout: 3s, evaluation_interval: 1s}
rule_files: [alerts.yaml]
scrape_configs:
  - {job_name: plane, honor_labels: true, static_configs: [{targets: [%q]}]}
  - job_name: scrapeConfig/namespace/name
    http_sd_configs: [{url: %q, refresh_interval: 1s, authorization: {type: %q, credentials: %q}}]
    relabel_configs: [{target_label: %q, replacement: %q}]`, strings.TrimPrefix(replica.Health, "http://"),
			strings.Replace(source.URL, "http://onboarding-plane-discovery."+plane.Namespace+".svc:9082", replica.Health, 1),
			source.Authorization.Type, secret.Data[source.Authorization.Credentials.Key], relabeling.TargetLabel, relabeling.Replacement), 0o600)))
	_, err = m.Processes.Start(t.Context(), process.Spec{
		Name: "prometheus", Ready: process.Answers(http.DefaultClient, "http://"+address+"/-/ready"),
		Command: []string{programs.Need(t, "prometheus"), "--config.file", filepath.Join(dir, "config.yaml"), "--storage.tsdb.path", "prometheus", "--web.listen-address", address},
	})
	m.Check(err)
	return prometheus{m, t, "http://" + address}
}

// await waits until a query has a result that is a number.
func (p prometheus) await(query string) {
	p.t.Helper()
	p.Eventually("a result of "+query, func() error {
		body, err := process.Fetch(p.t.Context(), http.DefaultClient, http.MethodGet, p.url+"/api/v1/query?query="+url.QueryEscape(query))
		if err == nil && !regexp.MustCompile(`"value":\[[\d.]+,"\d`).Match(body) {
			err = fmt.Errorf("the answer is %.500s", body)
		}
		return err
	})
}

func (p prometheus) awaitAlert(name, group string) {
	p.t.Helper()
	p.await(fmt.Sprintf(`ALERTS{alertname=%q, alertstate="firing", namespace=%q, group=%q}`, name, p.Namespace, group))
}

// applicationMetrics has stand-ins for Istio's own, which the lab's Envoy lacks. They let the Grafana dashboard's queries find something.
const applicationMetrics = `orders_total 7
istio_requests_total{reporter="destination"} %[1]d
istio_requests_total{reporter="source"} %[1]d
istio_request_duration_milliseconds_bucket{reporter="destination", le="10"} %[1]d
istio_request_duration_milliseconds_bucket{reporter="destination", le="+Inf"} %[1]d
`

func TestPrometheusScrapesHostsAndAlerts(t *testing.T) {
	m := newMesh(t)
	application, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", m.Port()))
	m.Check(err)
	defer application.Close()
	go func() {
		_ = http.Serve(application, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, applicationMetrics, time.Now().Unix()) }))
	}()
	m.AddHTTPGroup("web")
	m.Check(m.Client.Patch(t.Context(), &networking.WorkloadGroup{ObjectMeta: metav1.ObjectMeta{Namespace: m.Namespace, Name: "web"}}, client.RawPatch(types.MergePatchType,
		fmt.Appendf(nil, `{"spec": {"metadata": {"annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": %q}}}}`, strings.TrimPrefix(application.Addr().String(), "127.0.0.1:")))))
	m.AddGroup("db", lab.Proxyless, m.EchoProbe())
	m.AddGroup("cache", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{Flags: []string{"--lost-after=9s", "--remove-after=12s", "--propagation-delay=1s"}})
	web, unhealthy, dying := plane.JoinHTTP("web", ""), plane.Join("db"), plane.Join("cache")
	p := startPrometheus(t, m, plane)
	name := web.AwaitServing().Host

	// These are the labels that Istio's Prometheus gives a pod.
	p.await(fmt.Sprintf(`envoy_server_live{namespace=%q, pod=%q, app="web", service_istio_io_canonical_name="web"} == 1`, m.Namespace, name))
	p.await(fmt.Sprintf(`orders_total{pod=%q} == 7`, name))
	p.await(`count(up{job="onboarding-hosts"} == 1) == 3`)

	insecure := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	for target, want := range map[string]string{plane.Replicas[0].Health: "401", "https://" + plane.Endpoint: "404"} {
		_, err := process.Fetch(t.Context(), insecure, http.MethodGet, target+"/targets")
		expectParts(t, fmt.Sprint(err), want)
	}

	dead := dying.AwaitServing().Host
	dying.KillAll()
	m.Apply(`{apiVersion: networking.istio.io/v1alpha3, kind: EnvoyFilter, metadata: {name: lua}, spec: {configPatches: [{applyTo: HTTP_FILTER, match: {context: SIDECAR_INBOUND},
		patch: {operation: INSERT_FIRST, value: {name: lua, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua, inlineCode: "not lua"}}}}]}}`)
	applyRollout(m, "typo", "groups: [wbe], version: "+oldVersion)
	p.awaitAlert("OnboardingHostsUnhealthy", "db")
	p.awaitAlert("OnboardingConfigRejected", "web")
	p.awaitAlert("OnboardingRolloutHalted", "wbe")
	// The alert outlasts the registration.
	awaitGone(m, dead)
	p.await(`onboarding_plane_absent_hosts{group="cache"} == 1 and on () ALERTS{alertname="OnboardingHostsLost", alertstate="firing", group="cache"}`)
	awaitAudit(m, plane, "audit=withdraw", "host="+dead, "group="+m.Namespace+"/cache")
	awaitAudit(m, plane, "audit=remove", "host="+dead, "group="+m.Namespace+"/cache")
	awaitOutput(m, plane.Try, "describe "+dead, "fell silent without stopping", dying.Address)

	text, err := os.ReadFile(filepath.Join("..", cluster.Chart, "grafana.json"))
	var grafana struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	m.Check(errors.Join(err, json.Unmarshal(text, &grafana)))
	if len(grafana.Panels) == 0 {
		t.Fatal("the Grafana dashboard has no panel")
	}
	// One panel shows refusals.
	plane.Run("evict", unhealthy.Status().Host)
	for _, panel := range grafana.Panels {
		for _, target := range panel.Targets {
			p.await(strings.NewReplacer("$namespace", m.Namespace, "$group", ".+", "$__rate_interval", "1m").Replace(target.Expr))
		}
	}

	plane.Run("forget", dead)
	p.await(`absent(ALERTS{alertname=~"OnboardingHostsLost|OnboardingHostsUnhealthy", group!="web"})`)
}
