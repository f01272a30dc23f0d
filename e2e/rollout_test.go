package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	networking "istio.io/client-go/pkg/apis/networking/v1"
	"k8s.io/apimachinery/pkg/watch"

	"mesh.internal/onboarding/api/deb"
	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/imageregistry"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/lab/sidecardeb"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

// realSidecar is the script of a version whose pilot-agent works.
const realSidecar = `exec "$PILOT_AGENT" "$@"`

// tellsVersion starts the script of a version whose fault shows only once it is started as a sidecar.
const tellsVersion = `[ "$1" != version ] || exit 0; `

// sidecarDir returns a directory with a small package for each version, whose
// pilot-agent is a shell script. $PILOT_AGENT is the real one.
func sidecarDir(t *testing.T, m *lab.Mesh, scripts map[string]string) string {
	contents, err := sidecardeb.Standard(t.Context(), "")
	programs.Check(t, err)
	dir, real := filepath.Join(m.Processes.Dir, "sidecars"), filepath.Join(m.Processes.Dir, "pilot-agent")
	m.Check(os.Mkdir(dir, 0o755))
	program, err := os.ReadFile(contents.PilotAgent)
	m.Check(err)
	m.Check(os.WriteFile(real, program, 0o755))
	for version, script := range scripts {
		contents.Version, contents.PilotAgent = version, filepath.Join(m.Processes.Dir, "script-"+version)
		contents.Envoy = contents.PilotAgent
		// The child runner knows its sidecar by argv[0], which a script's interpreter replaces.
		script = strings.ReplaceAll(script, "exec ", `exec -a "${PWD%/*}/pilot-agent" `)
		m.Check(os.WriteFile(contents.PilotAgent, fmt.Appendf(nil, "#!/bin/bash\nPILOT_AGENT=%s\n%s\n", real, script), 0o755))
		built, err := sidecardeb.Build(t.Context(), contents)
		m.Check(err)
		m.Check(os.Rename(built, filepath.Join(dir, version+".deb")))
		m.Check(os.RemoveAll(filepath.Dir(built)))
	}
	return dir
}

func applyRollout(m *lab.Mesh, name, spec string) {
	m.Apply(fmt.Sprintf("{apiVersion: onboarding.mesh.internal/v1alpha1, kind: SidecarRollout, metadata: {name: %s}, spec: {%s}}", name, spec))
}

func awaitRollout(m *lab.Mesh, name string, phase onboarding.RolloutPhase, message string) onboarding.RolloutStatus {
	return awaitRolloutOf(m, new(onboarding.SidecarRollout), name, phase, message)
}

func awaitRolloutOf(m *lab.Mesh, rollout onboarding.Rollout, name string, phase onboarding.RolloutPhase, message string) onboarding.RolloutStatus {
	m.Eventually(fmt.Sprintf("rollout %s to be %s %s", name, phase, message), func() error {
		m.Check(m.Get(name, rollout))
		if status := *rollout.Progress(); status.ObservedGeneration != rollout.GetGeneration() || status.Phase != phase || !strings.Contains(status.Message, message) {
			return fmt.Errorf("its status is %+v", status)
		}
		return nil
	})
	return *rollout.Progress()
}

// watchWithdrawals follows every write to a group's entries. Its result is the
// most that were unhealthy at once, and how many ever were.
func watchWithdrawals(m *lab.Mesh, group string) func() (atOnce, ever int) {
	events := m.WatchEntries()
	var done sync.WaitGroup
	most, out, seen := 0, map[string]bool{}, map[string]bool{}
	done.Go(func() {
		for event := range events.ResultChan() {
			if entry, ok := event.Object.(*networking.WorkloadEntry); ok && strings.HasPrefix(entry.Name, group+"-") {
				delete(out, entry.Name)
				if event.Type == watch.Modified && !lab.Healthy(entry) {
					out[entry.Name], seen[entry.Name] = true, true
				}
				most = max(most, len(out))
			}
		}
	})
	return func() (int, int) {
		events.Stop()
		done.Wait()
		return most, len(seen)
	}
}

func expectVersion(t *testing.T, want string, hosts ...*lab.Host) {
	t.Helper()
	for _, host := range hosts {
		if got := host.AwaitServing().Sidecar.Version; got != want {
			t.Errorf("%s runs %s, want %s", host.Name, got, want)
		}
	}
}

func TestRolloutsUnderTraffic(t *testing.T) {
	const old, next, broken, flaky = cluster.IstioVersion, "1.32.1", "1.32.2", "1.32.3"
	m := newMesh(t)
	dir := sidecarDir(t, m, map[string]string{
		old: realSidecar, next: realSidecar, broken: tellsVersion + "exit 1",
		flaky: tellsVersion + `(until [ -e ` + m.Processes.Dir + `/crash ]; do sleep 0.1; done; kill -9 $$) & ` + realSidecar,
	})
	e := startEchoMesh(t, m, lab.PlaneOptions{SidecarDir: dir, Direct: true, Flags: []string{"--propagation-delay=2s"}}, 5)
	replica, name := e.plane.Replicas[0], m.Namespace+"/sidecars"
	expectVersion(t, old, e.hosts...)
	load := e.client.StartLoad()
	expectWithdrawals := func(result func() (int, int), limit, want int) {
		t.Helper()
		if atOnce, ever := result(); atOnce > limit || ever != want {
			t.Errorf("%d hosts were out at once, and %d in all; want at most %d, and %d", atOnce, ever, limit, want)
		}
	}

	t.Log("an unknown version, and a second rollout, disturb nobody")
	withdrawals := watchWithdrawals(m, "server")
	applyRollout(m, "sidecars", "groups: [server], version: 1.32.99")
	awaitRollout(m, "sidecars", onboarding.RolloutBlocked, `no sidecar of version "1.32.99" (its newest: 1.32.3, 1.32.2, 1.32.1, `+old+")")
	applyRollout(m, "younger", "groups: [server], version: "+broken)
	awaitRollout(m, "younger", onboarding.RolloutBlocked, "the older rollout sidecars")
	applyRollout(m, "sidecars", "groups: [server], maxUnavailable: 2, soak: 1s, paused: true, version: "+next)
	awaitRollout(m, "sidecars", onboarding.RolloutPaused, "")
	expectWithdrawals(withdrawals, 0, 0)

	t.Log("a good version reaches every host, across a restart of the plane")
	withdrawals = watchWithdrawals(m, "server")
	e.plane.Run("rollout", "resume", name)
	e.hosts[0].Await("any host to switch", func(lab.Status) bool {
		return slices.ContainsFunc(e.hosts, func(h *lab.Host) bool { return h.Status().Sidecar.Version == next })
	})
	m.Check(replica.Restart(t.Context()))
	if out := e.plane.Run("rollout", "status", name, "--watch"); !strings.Contains(out, "Complete") || !strings.Contains(out, "5/5") {
		t.Errorf("rollout status printed:\n%s", out)
	}
	expectVersion(t, next, e.hosts...)
	expectWithdrawals(withdrawals, 2, 5)
	e.client.AwaitServers(e.hosts...)

	t.Log("a broken one stops at the canary, which goes back")
	withdrawals = watchWithdrawals(m, "server")
	applyRollout(m, "sidecars", "groups: [server], maxUnavailable: 2, soak: 1s, version: "+broken)
	awaitRollout(m, "sidecars", onboarding.RolloutHalted, "exit status 1")
	expectVersion(t, next, e.hosts...)
	expectWithdrawals(withdrawals, 1, 1)
	if _, err := e.plane.Try("rollout", "status", name); err == nil {
		t.Error("the status of a halted rollout exits with 0")
	}
	joined := e.plane.Join("server")
	if got := joined.AwaitSidecar().Sidecar.Version; got != next {
		t.Errorf("a new host got %s, not the last proven version", got)
	}
	joined.Run("leave")
	e.client.AwaitServers(e.hosts...)

	t.Log("one that crashes in its soak is undone with the plane down")
	applyRollout(m, "sidecars", "groups: [server], soak: 1h, version: "+flaky)
	var canary *lab.Host
	e.hosts[0].Await("a canary to soak", func(lab.Status) bool {
		for _, host := range e.hosts {
			if s := host.Status(); s.Serving && s.Sidecar.OnTrial {
				canary = host
			}
		}
		return canary != nil
	})
	replica.Kill()
	m.Check(os.WriteFile(filepath.Join(m.Processes.Dir, "crash"), nil, 0o644))
	canary.Await("to go back", func(s lab.Status) bool { return s.Sidecar.Version == next && s.SidecarReady })
	m.Check(replica.Start(t.Context()))
	awaitRollout(m, "sidecars", onboarding.RolloutHalted, "crashed during the soak")

	e.plane.Run("rollout", "undo", name)
	awaitRollout(m, "sidecars", onboarding.RolloutComplete, "")
	expectVersion(t, next, e.hosts...)
	e.client.AwaitServers(e.hosts...)
	load.StopClean()
	m.Eventually("old versions to be removed", func() error {
		if kept, _ := os.ReadDir(filepath.Join(canary.StateDir, "versions")); len(kept) != 1 {
			return fmt.Errorf("the canary keeps %v", kept)
		}
		return nil
	})
}

func TestGroupEditsArePacedAndABadOneStopsAtTheFirstHost(t *testing.T) {
	m := newMesh(t)
	e := startEchoMesh(t, m, lab.PlaneOptions{Flags: []string{"--propagation-delay=2s"}}, 3)
	load := e.client.StartLoad()
	edit := func(config string) {
		m.AddGroup("server", lab.Proxyless, m.EchoProbe(), annotation("proxy.istio.io/config", config))
	}
	awaitEdit := func(host *lab.Host) {
		host.Await("to run the edit", func(s lab.Status) bool {
			environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", s.Sidecar.PID))
			return s.Serving && !s.Sidecar.OnTrial && strings.Contains(string(environment), "\x00EDITED=yes")
		})
	}
	offline := e.hosts[2]
	m.Check(offline.Stop(t.Context()))
	withdrawals := watchWithdrawals(m, "server")
	edit("proxyMetadata: {EDITED: 'yes'}")
	awaitEdit(e.hosts[0])
	awaitEdit(e.hosts[1])
	if atOnce, ever := withdrawals(); atOnce != 1 || ever != 2 {
		t.Errorf("%d hosts were out at once, and %d in all", atOnce, ever)
	}
	m.Check(offline.Start(t.Context()))
	awaitEdit(offline)
	e.client.AwaitServers(e.hosts...)

	withdrawals = watchWithdrawals(m, "server")
	edit("proxyMetadata: {CA_PROVIDER: nobody}")
	awaitGroupEvent(t, m, "SidecarChangeHalted")
	for _, host := range e.hosts {
		awaitEdit(host)
	}
	if _, ever := withdrawals(); ever != 1 {
		t.Errorf("the bad edit reached %d hosts", ever)
	}
	load.StopClean()
}

func TestRevisionAndBinaryMoveTogether(t *testing.T) {
	const next, broken = "1.33.0", "1.34.0"
	m := newPrivateMesh(t, cluster.IstiodOptions{})
	canary, err := m.StartIstiod(t.Context(), cluster.IstiodOptions{Revision: "canary", Tag: broken})
	m.Check(err)
	dir := sidecarDir(t, m, map[string]string{cluster.IstioVersion: realSidecar, next: realSidecar, broken: tellsVersion + "exit 1"})
	e := startEchoMesh(t, m, lab.PlaneOptions{SidecarDir: dir, Istiods: []*cluster.Istiod{m.Istiod, canary}, Flags: []string{"--propagation-delay=2s"}}, 2)
	load := e.client.StartLoad()
	expect := func(revision, version string, proxies float64) {
		t.Helper()
		for _, host := range e.hosts {
			if got := host.AwaitServing().Sidecar; got.Revision != revision || got.Version != version {
				t.Errorf("%s runs %+v, want %s of %s", host.Name, got, version, revision)
			}
		}
		if proxies > 0 {
			awaitMetric(m, canary.Debug, "pilot_xds{", proxies)
		}
	}
	applyRollout(m, "sidecars", "groups: [server], followControlPlane: true, soak: 1s")
	awaitRollout(m, "sidecars", onboarding.RolloutComplete, "")

	var group networking.WorkloadGroup
	m.Check(m.Get("server", &group))
	group.Labels = map[string]string{"istio.io/rev": "canary"}
	m.Check(m.Client.Update(t.Context(), &group))
	awaitRollout(m, "sidecars", onboarding.RolloutHalted, "undid the change")
	expect("default", cluster.IstioVersion, 0)

	t.Log("a stop removes a host's registration, and the host still comes back on the revision that it had")
	m.Check(e.hosts[1].Stop(t.Context()))
	m.Check(e.hosts[1].Start(t.Context()))
	expect("default", cluster.IstioVersion, 0)

	m.Check(m.ConfigureIstio(t.Context(), cluster.IstiodOptions{Revision: "canary", Tag: next}))
	awaitRollout(m, "sidecars", onboarding.RolloutComplete, "")
	expect("canary", next, 2)
	e.client.AwaitServers(e.hosts...)
	load.StopClean()
}

func TestSidecarComesFromTheInjectorsImage(t *testing.T) {
	m := newPrivateMesh(t, cluster.IstiodOptions{})
	registry := imageregistry.Start(t, m.Processes)
	contents, err := sidecardeb.Standard(t.Context(), "")
	programs.Check(t, err)
	var files []imageregistry.File
	for name, source := range map[string]string{deb.PilotAgent: contents.PilotAgent, deb.Envoy: smallEnvoy(m), deb.BootstrapTemplate: contents.Template} {
		content, err := os.ReadFile(source)
		m.Check(err)
		files = append(files, imageregistry.File{Name: name, Content: content})
	}
	registry.Push(t, "istio/proxyv2:1.40.1", imageregistry.Image(t, runtime.GOARCH, files...))
	m.Check(m.ConfigureIstio(t.Context(), cluster.IstiodOptions{Hub: registry.Address + "/istio", Tag: "1.40.1"}))
	m.AddExplicitGroup("web")
	m.StandIn = m.ControlPort
	plane := m.StartPlane(lab.PlaneOptions{Flags: []string{
		"--sidecar-dir=", "--sidecar-pull-secret=pull", "--sidecar-cache", filepath.Join(m.Processes.Dir, "cache"),
	}})
	m.Check(m.Cluster.Apply(t.Context(), plane.Namespace, registry.PullSecret("pull", imageregistry.Password)))
	registry.Pause()
	host := plane.Join("web")
	if out := awaitOutput(m, func(args ...string) (string, error) { out, _ := host.Try(args...); return out, nil }, "doctor", "still fetching"); strings.Contains(out, "FAIL") {
		t.Errorf("a wait for the image reads as a failure:\n%s", out)
	}
	registry.Resume()
	before := host.AwaitServing()
	var listed []struct{ Name string }
	m.Check(json.Unmarshal([]byte(plane.Run("hosts", "--version", "1.40.1", "--json")), &listed))
	if before.Sidecar.Version != "1.40.1" || len(listed) != 1 {
		t.Errorf("the host runs %+v, and hosts lists %v", before.Sidecar, listed)
	}

	registry.Kill()
	applyRollout(m, "sidecars", "groups: [web], version: 1.40.2")
	awaitRollout(m, "sidecars", onboarding.RolloutBlocked, "connection refused")
	expectUndisturbed(t, host, before)
}

func TestRolloutNamesAMissingArchitectureAndAWrongDigest(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	releases := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "another package") }))
	defer releases.Close()
	other, digest := map[string]string{"amd64": "arm64", "arm64": "amd64"}[runtime.GOARCH], strings.Repeat("ab", 32)
	plane := m.StartPlane(lab.PlaneOptions{Flags: []string{
		"--sidecar-cache", filepath.Join(m.Processes.Dir, "cache"),
		"--sidecar-release", strings.Join([]string{"1.32.1", other, digest, releases.URL}, ","),
		"--sidecar-release", strings.Join([]string{"1.32.2", runtime.GOARCH, digest, releases.URL}, ","),
	}})
	host := plane.Join("web")
	before := host.AwaitServing()
	entries := entryVersions(m)
	for version, cause := range map[string]string{
		"1.32.1": fmt.Sprintf("has sidecar 1.32.1, but not for architecture %q", runtime.GOARCH),
		"1.32.2": fmt.Sprintf("its digest is %x, not %s", sha256.Sum256([]byte("another package")), digest),
	} {
		applyRollout(m, "sidecars", "groups: [web], version: "+version)
		awaitRollout(m, "sidecars", onboarding.RolloutBlocked, cause)
		if out, err := plane.Try("rollout", "status", m.Namespace+"/sidecars"); err == nil || !strings.Contains(out, cause) {
			t.Errorf("rollout status gave %v and:\n%s", err, out)
		}
		expectUndisturbed(t, host, before)
	}
	if after := entryVersions(m); !maps.Equal(entries, after) {
		t.Errorf("the entry was written: %v became %v", entries, after)
	}
	m.Eventually("a status that follows an edit to wait for the plane", func() error {
		plane.Run("rollout", "pause", m.Namespace+"/sidecars")
		plane.Run("rollout", "resume", m.Namespace+"/sidecars")
		if out, _ := plane.Try("rollout", "status", m.Namespace+"/sidecars"); !strings.Contains(out, string(onboarding.RolloutBlocked)) {
			return fmt.Errorf("it said %q", out)
		}
		return nil
	})
}
