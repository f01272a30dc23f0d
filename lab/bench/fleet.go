package bench

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/process"
)

// burst is what one burst of joins took, and the plane's memory after it.
type burst struct {
	took, cpu time.Duration
	planeMiB  float64
}

func (b *bench) fleet() {
	m, end := b.mesh()
	defer end()
	c := b.newLoadgen(m, b.Hosts)
	b.record("plane_replicas", float64(len(c.plane.Replicas)), "which take %.0f MiB with no host", c.planeKiB()/1024)
	var first, last burst
	var joining time.Duration
	for c.joined < b.Hosts {
		start, used := time.Now(), c.planeCPU()
		c.join(b.Burst)
		last = burst{time.Since(start), c.planeCPU() - used, c.planeKiB() / 1024}
		joining += last.took
		b.t.Logf("%d hosts: the last %d took %.1f s, and %.1f s of the plane's CPU; it has %.0f MiB", c.joined, b.Burst, last.took.Seconds(), last.cpu.Seconds(), last.planeMiB)
		if c.joined == b.Burst {
			first = last
		}
	}
	b.record("join_fleet_s", joining.Seconds(), "for %d hosts, in bursts of %d", b.Hosts, b.Burst)
	b.record("growth_time_ratio", last.took.Seconds()/first.took.Seconds(), "%.1f ÷ %.1f s for the last burst and the first", last.took.Seconds(), first.took.Seconds())
	b.record("growth_cpu_ratio", last.cpu.Seconds()/first.cpu.Seconds(), "%.1f ÷ %.1f s of the plane's CPU in them", last.cpu.Seconds(), first.cpu.Seconds())
	b.record("growth_memory_ratio", last.planeMiB/first.planeMiB, "%.0f MiB with %d hosts ÷ %.0f with %d", last.planeMiB, b.Hosts, first.planeMiB, b.Burst)
	b.idleFleet(c)
	b.reconnect(c)
}

func (b *bench) idleFleet(c *loadgen) {
	m := c.Mesh
	// istiod writes to hold its elections, and the API server's metrics do not say who wrote.
	time.Sleep(b.Quiet / 6)
	m.Istiod.Pause()
	time.Sleep(time.Second)
	// At the default this is two minutes, within which Go always collects garbage once.
	quiet := 2 * b.Quiet
	writes := c.writes()
	start, used := time.Now(), c.planeCPU()
	var memory samples
	for range 24 {
		time.Sleep(quiet / 24)
		memory = append(memory, c.planeKiB()/1024)
	}
	b.record("plane_idle_cores", float64(c.planeCPU()-used)/float64(time.Since(start)), "with %d hosts, over %s", b.Hosts, quiet)
	writes = c.writes() - writes
	b.record("idle_writes_per_host", writes/float64(b.Hosts), "%.0f writes in %s", writes, quiet)
	b.record("plane_total_kib_per_host", memory.at(0.5)*1024/float64(b.Hosts), "%s MiB in all", memory)
	m.Istiod.Resume()
	b.record("hosts_held", float64(min(c.count("serving"), c.count("tunnels")/2, len(c.healthyEntries()))), "etcd has %.0f MiB, the API server %.0f and istiod %.0f",
		procField(m, m.Etcd.PID(), "VmRSS")/1024, procField(m, m.APIServer.PID(), "VmRSS")/1024, procField(m, m.Istiod.PID(), "VmRSS")/1024)
}

func (b *bench) reconnect(c *loadgen) {
	before, start := c.healthyEntries(), time.Now()
	for _, replica := range c.plane.Replicas {
		replica.Kill()
	}
	c.await("connected", 0)
	for _, replica := range c.plane.Replicas {
		c.Check(replica.Start(c.ctx))
	}
	c.await("connected", b.Hosts)
	b.record("reconnect_s", time.Since(start).Seconds(), "until every host has a link")
	c.await("tunnels", 2*b.Hosts)
	b.record("reconnect_tunnels_s", time.Since(start).Seconds(), "and its two tunnels")
	c.await("serving", b.Hosts)
	b.record("reconnect_recorded_s", time.Since(start).Seconds(), "and every registration names its new link")
	after := c.healthyEntries()
	maps.DeleteFunc(before, func(name, version string) bool { return after[name] == version })
	b.record("reconnect_entries_written", float64(len(before)), "")
}

func (c *loadgen) healthyEntries() map[string]string {
	versions := map[string]string{}
	for _, entry := range c.Entries() {
		if lab.Healthy(entry) {
			versions[entry.Name] = entry.ResourceVersion
		}
	}
	return versions
}

// writes is the API server's count of them, less those of Leases and tokens.
func (c *loadgen) writes() (total float64) {
	admin, err := rest.HTTPClientFor(c.Config)
	c.Check(err)
	body, err := process.Fetch(c.ctx, admin, http.MethodGet, c.Config.Host+"/metrics")
	c.Check(err)
	write := regexp.MustCompile(`^apiserver_request_total\{.*verb="(POST|PUT|PATCH|APPLY|DELETE|DELETECOLLECTION)".*\} (\S+)`)
	for line := range strings.Lines(string(body)) {
		if match := write.FindStringSubmatch(line); match != nil && !strings.Contains(line, `resource="leases"`) && !strings.Contains(line, `subresource="token"`) {
			count, _ := strconv.ParseFloat(match[2], 64)
			total += count
		}
	}
	if total == 0 {
		c.Check(errors.New("the API server counts no writes at all, so its metrics must have changed"))
	}
	return total
}

// propagation times a withdrawal to a real Envoy, whose cluster has a burst of hosts.
func (b *bench) propagation() {
	m, end := b.mesh()
	defer end()
	c := b.newLoadgen(m, b.Burst)
	c.join(b.Burst)
	m.AddHTTPGroup("caller")
	m.Apply(fmt.Sprintf(`
apiVersion: networking.istio.io/v1
kind: WorkloadGroup
metadata: {name: caller}
spec:
  metadata:
    labels: {app: caller}
    annotations: {sidecar.istio.io/interceptionMode: NONE, proxy.istio.io/config: "proxyStatsMatcher: {inclusionSuffixes: [membership_healthy]}"}
  template: {serviceAccount: caller, ports: {http: %d}}`, m.AppPort))
	// It calls nobody: the addresses of simulated hosts are not the lab's.
	caller := c.plane.JoinHTTP("caller", "")
	caller.AwaitServing()
	awaitEndpoints := func(want int) {
		spin(m, fmt.Sprint("the caller's Envoy to have ", want, " healthy endpoints"), func() bool {
			time.Sleep(2 * time.Millisecond)
			stat, err := process.Fetch(c.ctx, http.DefaultClient, http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d/stats?filter=loadgen.*membership_healthy", caller.AdminPort))
			return err == nil && strings.HasSuffix(string(stat), fmt.Sprintf(": %d\n", want))
		})
	}
	var took samples
	for run := range min(b.Runs, b.Burst/len(c.controls), 21) {
		awaitEndpoints(b.Burst)
		// istiod would merge the withdrawal with what is left of the change before.
		time.Sleep(b.Quiet / 60)
		start := time.Now()
		c.order("fail", run)
		awaitEndpoints(b.Burst - 1)
		took.addTime(time.Since(start))
		c.order("recover", run)
	}
	b.record("withdraw_to_envoy_ms", took.at(0.5), "%s ms, among %d hosts", took, b.Burst)
}

func (b *bench) tunnel() {
	m, end := b.mesh()
	defer end()
	c := b.newLoadgen(m, 1)
	c.join(1)
	var rates samples
	for range min(b.Runs, 5) {
		start := time.Now()
		c.order("pull", b.SidecarMB*1e6)
		rates = append(rates, float64(b.SidecarMB)/time.Since(start).Seconds())
	}
	b.record("tunnel_mb_per_s", rates.at(0.5), "%s MB/s through one tunnel", rates)
}
