package podcluster

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"strings"

	core "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/lab/booted"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/report"
	"mesh.internal/onboarding/sidecar/systemd"
)

// The ports of every workload's application.
const (
	HTTPPort = 8080
	// SecondHTTPPort is declared too, and SpareHTTPPort is not.
	SecondHTTPPort = 8081
	SpareHTTPPort  = 8082
	GRPCPort       = 7070
	TCPPort        = 9000
	RedisPort      = 6379
)

// application is the shell command that a pod and a host both run.
func application(name string) string {
	return fmt.Sprintf("redis-server --port %d --protected-mode no --save '' --dir /tmp --dbfilename %s >/dev/null & "+
		"exec app serve --name %[2]s --http :%d,:%d,:%d --grpc :%d --tcp :%d", RedisPort, name, HTTPPort, SecondHTTPPort, SpareHTTPPort, GRPCPort, TCPPort)
}

func applicationUnit(name string) string {
	return fmt.Sprintf("[Service]\nUser=nobody\nExecStart=sh -c %q\n", application(name))
}

func declaredPorts() map[string]int {
	return map[string]int{"http": HTTPPort, "http-second": SecondHTTPPort, "grpc": GRPCPort, "tcp": TCPPort, "tcp-redis": RedisPort}
}

// Workload is a pod or a booted host with the application, Redis and curl.
type Workload struct {
	Name, Address string
	// HostPorts has the host's port for each of the application's, for one of several workloads that has others.
	HostPorts map[int]int
	// Workload is the name of such a workload on its host.
	Workload string

	mesh *Mesh
	// onHost runs a script as root. It is nil for a pod.
	onHost func(ctx context.Context, script string) (string, error)
	booted *booted.Host
}

// AddService creates a service account, and a Service with the declared ports for the workloads with the label app=name.
func (m *Mesh) AddService(name string) {
	m.t.Helper()
	var ports []string
	for portName, port := range declaredPorts() {
		ports = append(ports, fmt.Sprintf("{name: %s, port: %d}", portName, port))
	}
	m.Apply(fmt.Sprintf(`
{apiVersion: v1, kind: ServiceAccount, metadata: {name: %[1]q}}
---
{apiVersion: v1, kind: Service, metadata: {name: %[1]q}, spec: {selector: {app: %[1]q}, ports: [%[2]s]}}`, name, strings.Join(ports, ", ")))
}

// AddGroup describes, for hosts, what AddPod describes for a pod. The labels are YAML, and add to app=name.
func (m *Mesh) AddGroup(name, labels string) {
	m.t.Helper()
	m.AddService(name)
	ports, err := json.Marshal(declaredPorts())
	m.Check(err)
	m.Apply(fmt.Sprintf(`
apiVersion: networking.istio.io/v1
kind: WorkloadGroup
metadata: {name: %[1]q}
spec:
  metadata: {labels: {app: %[1]q, %[2]s}}
  template: {serviceAccount: %[1]q, ports: %[3]s}
  probe: {httpGet: {port: %[4]d}, periodSeconds: 1, timeoutSeconds: 10}`, name, labels, ports, HTTPPort))
}

// AddPod creates a pod, with a Service and a service account of the same name. The labels are YAML, and add to app=name.
func (m *Mesh) AddPod(name, labels string) {
	m.t.Helper()
	m.AddService(name)
	m.StartPod(name, labels)
}

// StartPod is AddPod after AddService.
func (m *Mesh) StartPod(name, labels string) {
	m.t.Helper()
	image, command := appImage, application(name)
	if m.foreign != nil {
		image, command = m.foreign.Image, "PATH="+foreignPrograms+":$PATH; until command -v app; do sleep 1; done; "+command
	}
	var ports []string
	for portName, port := range declaredPorts() {
		ports = append(ports, fmt.Sprintf("{name: %s, containerPort: %d}", portName, port))
	}
	m.Apply(fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: %[1]q, labels: {app: %[1]q, %[2]s}}
spec:
  serviceAccountName: %[1]q
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: %[3]s
      command: [sh, -c, %[4]q]
      ports: [%[5]s]
      readinessProbe: {httpGet: {port: %[6]d}, periodSeconds: 1, timeoutSeconds: 10}`,
		name, labels, image, command, strings.Join(ports, ", "), HTTPPort))
}

// Pod waits until a pod is ready.
func (m *Mesh) Pod(name string) *Workload {
	m.t.Helper()
	if m.foreign != nil {
		m.copyApp(name)
	}
	var pod core.Pod
	m.Eventually("pod "+name+" to be ready", func() error {
		if err := m.Client.Get(m.t.Context(), client.ObjectKey{Namespace: m.Namespace, Name: name}, &pod); err != nil {
			return err
		}
		for _, condition := range pod.Status.Conditions {
			if condition.Type == core.PodReady && condition.Status == core.ConditionTrue {
				return nil
			}
		}
		return fmt.Errorf("it is %s", pod.Status.Phase)
	})
	return &Workload{Name: name, Address: pod.Status.PodIP, mesh: m}
}

// BootHost starts a host that runs the application and has no agent. cloud-init runs only if there is user data.
func (m *Mesh) BootHost(name, userData string) *Workload {
	m.t.Helper()
	w := m.BootIdleHost(name, userData)
	w.Run("ln -s " + booted.Shared + "/app /usr/local/bin/; systemctl start app")
	return w
}

// BootIdleHost is BootHost with the application neither installed nor started.
func (m *Mesh) BootIdleHost(name, userData string) *Workload {
	m.t.Helper()
	n := firstHost + m.hosts.Add(1) - 1
	address := netip.MustParseAddr(fmt.Sprint("10.77.0.", n))
	network := m.path(fmt.Sprint("network-", n))
	// This prints the host's cgroups.
	cgroups, err := m.node.Run(m.t.Context(), fmt.Sprintf(`touch %[1]s; unshare --net=%[1]s true
		ip link add host%[2]d master lan up type veth peer name eth0 netns %[1]s
		nsenter --net=%[1]s sh -ec 'ip link set lo up; ip link set eth0 up; ip address add %[3]s/24 dev eth0; ip route add default via %[4]s'
		for tree in /sys/fs/cgroup /sys/fs/cgroup/systemd /sys/fs/cgroup/unified; do [ ! -e $tree/cgroup.procs ] || echo $tree/host%[2]d; done`,
		network, n, address, nodeAddress))
	m.Check(err)
	place := booted.Place{Group: m.Group, Enter: m.node.Enter(), Network: network, Address: address, Cgroups: strings.Fields(cgroups)}
	host, err := place.Boot(m.t.Context(), booted.Spec{Name: name, UserData: userData, Share: m.path(shareDir), Files: map[string]string{
		"etc/resolv.conf": resolver,
		// The agent must not look for a cloud's metadata service.
		"etc/onboarding-agent/agent.config.yaml": "{apiVersion: config.agent.onboarding.tetrate.io/v1alpha1, kind: AgentConfiguration, host: {none: {}}}\n",
		"etc/systemd/system/app.service":         applicationUnit(name),
	}})
	m.Check(err)
	m.t.Cleanup(func() {
		if m.t.Failed() {
			journal, _ := host.Run(context.Background(), "onboarding-agent status || true; journalctl --no-pager -o short-precise -n 100 -u 'onboarding-*' -u app")
			m.t.Logf("--- host %s\n%s", name, journal)
		}
		host.PowerOff()
	})
	return &Workload{Name: name, Address: address.String(), mesh: m, onHost: host.Run, booted: host}
}

// Remove ends a pod or a host, and deletes its Service and its group.
func (w *Workload) Remove() {
	w.mesh.t.Helper()
	if w.booted != nil {
		w.booted.PowerOff()
	}
	w.mesh.Run(fmt.Sprintf("kubectl delete --namespace %s --ignore-not-found pod,service,workloadgroup %s", w.mesh.Namespace, w.Name))
}

// Try runs a shell script as root, up to its first failure, and returns all that it printed, trimmed.
func (w *Workload) Try(script string) (string, error) {
	if w.mesh.foreign != nil {
		script = "PATH=" + foreignPrograms + ":$PATH; " + script
	}
	if w.onHost != nil {
		return w.onHost(w.mesh.t.Context(), script)
	}
	ctx, cancel := context.WithTimeout(w.mesh.t.Context(), process.Patience)
	defer cancel()
	// Through standard input, the script needs no quoting.
	cmd := w.mesh.Shell(ctx, fmt.Sprintf(`kubectl exec --stdin --namespace %s %s --container app -- sh -c 'sh -ec "$(cat)" 2>&1'`, w.mesh.Namespace, w.Name))
	cmd.Stdin = strings.NewReader(script)
	return outputOn(w.Name, script, cmd)
}

func outputOn(name, script string, cmd *exec.Cmd) (string, error) {
	var complaint strings.Builder
	cmd.Stderr = &complaint
	raw, err := cmd.Output()
	out := strings.TrimSpace(string(raw))
	if err != nil {
		err = fmt.Errorf("on %s, `%.200s`: %w\n%s\n%s", name, script, err, out, &complaint)
	}
	return out, err
}

// Run is Try for a script that must succeed.
func (w *Workload) Run(script string) string {
	w.mesh.t.Helper()
	out, err := w.Try(script)
	w.mesh.Check(err)
	return out
}

// Await repeats a script until it succeeds, and returns what it printed then.
func (w *Workload) Await(script string) (out string) {
	w.mesh.t.Helper()
	w.mesh.Eventually("a command to succeed", func() (err error) {
		out, err = w.Try(script)
		return err
	})
	return out
}

// AwaitCall waits until a call to a host:port is answered by a server of some name.
func (w *Workload) AwaitCall(address, server string) (call report.Call) {
	w.mesh.t.Helper()
	answer := w.Await(fmt.Sprintf(`curl -sS --fail-with-body --max-time 10 http://%s%s | tee /tmp/answer | grep -F '"server":"%s"' || { cat /tmp/answer; false; }`,
		address, report.CallPath, server))
	w.mesh.Check(json.Unmarshal([]byte(answer), &call))
	return call
}

// SidecarLog returns what the workload's sidecar has printed, from where an operator would look.
func (w *Workload) SidecarLog() (string, error) {
	if w.onHost != nil {
		return w.Try("journalctl --no-pager --output cat --unit " + systemd.SidecarUnitOf(w.Workload))
	}
	return w.mesh.shell(w.mesh.t.Context(), fmt.Sprintf("kubectl logs --namespace %s %s --container istio-proxy", w.mesh.Namespace, w.Name))
}

// Share copies a file or a directory of this machine to where every host sees it, and returns its path on a host.
func (m *Mesh) Share(path string) string {
	m.t.Helper()
	m.Run(fmt.Sprintf("cp --recursive %q %q", path, m.path(shareDir)))
	return filepath.Join(booted.Shared, filepath.Base(path))
}

// Volume returns a directory of the node that holds a copy of a file of this machine, for a hostPath volume.
func (m *Mesh) Volume(file string) string {
	m.t.Helper()
	dir := m.path("volume-" + m.Namespace)
	m.Run(fmt.Sprintf("install -D --mode 644 --target-directory %q %q", dir, file))
	return dir
}
