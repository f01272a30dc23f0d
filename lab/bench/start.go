package bench

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	networking "istio.io/client-go/pkg/apis/networking/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/process"
)

// held goes before a command, which then starts only at release. The lab's own way of starting it is thus not timed.
func held() []string { return []string{"sh", "-c", `cd "${DIR:-.}"; kill -STOP $$; exec "$@"`, "sh"} }

func release(m *lab.Mesh, p *process.Process) time.Time {
	spin(m, p.Spec.Name+" to be held", func() bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.PID()))
		return strings.Contains(string(stat), ") T ")
	})
	// What ran before must be over, or the two sides would compete with each other's clean-up.
	time.Sleep(200 * time.Millisecond)
	start := time.Now()
	p.Resume()
	return start
}

// starter makes hosts whose sidecar is unpacked already.
type starter struct {
	*lab.Mesh
	b     *bench
	plane *lab.Plane
	token string
}

func (b *bench) newStarter(m *lab.Mesh, group string) starter {
	s := starter{Mesh: m, b: b, plane: m.StartPlane(lab.PlaneOptions{Flags: []string{"--propagation-delay=0s"}})}
	s.token = s.plane.Token(group, "--uses", fmt.Sprint(b.Runs))
	return s
}

func (s starter) heldHost() *lab.Host {
	return s.StartHost(lab.HostOptions{Token: s.token, Unpacked: true, Enter: held()})
}

// alone returns how to run a host's pilot-agent with the same files and settings but no agent, and so with no tunnel.
func (s starter) alone(host *lab.Host, changes map[string]json.RawMessage) process.Spec {
	proc := fmt.Sprint("/proc/", host.AwaitSidecar().Sidecar.PID)
	list := func(name string) []string {
		text, err := os.ReadFile(filepath.Join(proc, name))
		s.Check(err)
		return strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00")
	}
	program, err := os.Readlink(filepath.Join(proc, "exe"))
	s.Check(err)
	spec := process.Spec{Name: host.Name + "-alone", Command: slices.Concat(held(), []string{program}, list("cmdline")[1:])}
	for _, variable := range append(list("environ"), "DIR="+filepath.Join(host.StateDir, "sidecar")) {
		if text, ok := strings.CutPrefix(variable, "PROXY_CONFIG="); ok {
			var config map[string]json.RawMessage
			s.Check(json.Unmarshal([]byte(text), &config))
			config["discoveryAddress"] = fmt.Appendf(nil, "%q", s.Istiod.Address)
			maps.Copy(config, changes)
			changed, err := json.Marshal(config)
			s.Check(err)
			variable = "PROXY_CONFIG=" + string(changed)
		}
		spec.Env = append(spec.Env, variable)
	}
	return spec
}

func (s starter) start(spec process.Spec) *process.Process {
	started, err := s.Processes.Start(s.b.t.Context(), spec)
	s.Check(err)
	return started
}

func certs(host *lab.Host, name string) string {
	return filepath.Join(host.StateDir, "sidecar", "certs", name)
}

func (s starter) dropCertificate(host *lab.Host) {
	for _, name := range []string{"cert-chain.pem", "key.pem", "grpc-bootstrap.json"} {
		s.Check(os.Remove(certs(host, name)))
	}
}

// untilCertificate releases a process, and returns the time until the host has a new certificate.
func (s starter) untilCertificate(host *lab.Host, p *process.Process) time.Duration {
	before, _ := os.ReadFile(certs(host, "cert-chain.pem"))
	start := release(s.Mesh, p)
	spin(s.Mesh, "a certificate", func() bool {
		now, _ := os.ReadFile(certs(host, "cert-chain.pem"))
		return len(now) > 0 && !slices.Equal(now, before)
	})
	return time.Since(start)
}

func (b *bench) starts() {
	m, end := b.mesh()
	defer end()
	m.AddGroup("web", lab.Proxyless)
	s, ctx := b.newStarter(m, "web"), b.t.Context()
	var join, joinAlone, restart, restartAlone samples
	for range b.Runs {
		host := s.heldHost()
		join.addTime(s.untilCertificate(host, host.Process))
		host.AwaitServing()
		m.Check(host.Stop(ctx))
		m.Check(host.Start(ctx))
		restart.addTime(s.untilCertificate(host, host.Process))
		spec := s.alone(host, nil)
		m.Check(host.Stop(ctx))

		alone := s.start(spec)
		restartAlone.addTime(s.untilCertificate(host, alone))
		m.Check(alone.Stop(ctx))
		s.dropCertificate(host)
		m.Check(alone.Start(ctx))
		joinAlone.addTime(s.untilCertificate(host, alone))
		alone.KillAll()
	}
	b.recordRatio("join_ratio", "ms", join, joinAlone)
	b.recordRatio("restart_ratio", "ms", restart, restartAlone)
}

func (b *bench) firstRequests() {
	m, end := b.mesh()
	defer end()
	m.AddGroup("server", lab.Proxyless, m.EchoProbe())
	m.AddGroup("client", lab.Proxyless)
	s, ctx := b.newStarter(m, "server"), b.t.Context()
	steady := s.plane.Join("server")
	steady.Serve()
	caller := s.plane.Join("client").Dial("server")
	caller.AwaitServers(steady)

	// On both sides the application starts as soon as its bootstrap file and certificate exist.
	untilRequest := func(p *process.Process, address, dir string) (time.Duration, *process.Process) {
		app := s.start(process.Spec{Name: "app", Env: []string{"GRPC_XDS_BOOTSTRAP=" + filepath.Join(dir, "grpc-bootstrap.json")}, Command: append(held(),
			m.Echo, "serve", "--name", address, "--listen", fmt.Sprint(address, ":", m.AppPort), "--control", fmt.Sprint(address, ":", m.ControlPort))})
		start := release(m, p)
		spin(m, "the application's files", func() bool { return exists(dir, "grpc-bootstrap.json") && exists(dir, "cert-chain.pem") })
		app.Resume()
		spin(m, "a request", func() bool {
			time.Sleep(2 * time.Millisecond)
			call, _ := caller.Call()
			return call.Server == address
		})
		return time.Since(start), app
	}
	var ours, istios samples
	for run := range b.Runs {
		host := s.heldHost()
		took, app := untilRequest(host.Process, host.Address, filepath.Join(host.StateDir, "app"))
		ours.addTime(took)
		// A client backs off from an address that has died, so the other side gets its own.
		address := fmt.Sprintf("127.%d.%d.%d", 200+m.AppPort>>8&0x1f, m.AppPort&0xff, run+1)
		spec := s.alone(host, map[string]json.RawMessage{"readinessProbe": fmt.Appendf(nil,
			`{"httpGet": {"host": %q, "port": %d, "path": "/ready"}, "periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 1}`, address, m.ControlPort)})
		spec.Env = append(spec.Env, "INSTANCE_IP="+address, "ISTIO_META_AUTO_REGISTER_GROUP=server")
		m.Check(host.Stop(ctx))
		app.Kill()

		s.dropCertificate(host)
		alone := s.start(spec)
		took, app = untilRequest(alone, address, certs(host, ""))
		istios.addTime(took)
		alone.KillAll()
		app.Kill()
		var entry networking.WorkloadEntry
		entry.Namespace, entry.Name = m.Namespace, "server-"+address
		m.Check(client.IgnoreNotFound(m.Client.Delete(ctx, &entry)))
	}
	b.recordRatio("first_request_ratio", "ms", ours, istios)
}

func exists(names ...string) bool {
	_, err := os.Stat(filepath.Join(names...))
	return err == nil
}
