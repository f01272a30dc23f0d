package e2e

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	networking "istio.io/client-go/pkg/apis/networking/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
)

func linked(s lab.Status) bool { return s.Serving && s.Link.Connected }

func entryVersions(m *lab.Mesh) map[string]string {
	versions := map[string]string{}
	for _, entry := range m.Entries() {
		versions[entry.Name] = entry.ResourceVersion
	}
	return versions
}

// awaitWithdrawn waits until an entry exists and gets no traffic.
func awaitWithdrawn(m *lab.Mesh, name string) {
	m.Eventually(name+" to be withdrawn", func() error {
		var entry networking.WorkloadEntry
		if err := m.Get(name, &entry); err != nil || lab.Healthy(&entry) {
			return errors.Join(errors.New("it is not"), err)
		}
		return nil
	})
}

func TestSilentHostIsWithdrawnThenRemoved(t *testing.T) {
	const lostAfter = 9 * time.Second
	m := newMesh(t)
	e := startEchoMesh(t, m, lab.PlaneOptions{Flags: []string{"--lost-after", lostAfter.String(), "--remove-after=15s"}}, 2)
	silent := e.hosts[0]
	name, load := silent.Status().Host, e.client.StartLoad()
	silent.Pause()
	fell := time.Now()
	awaitWithdrawn(m, name)
	took := time.Since(fell)
	t.Logf("withdrawn after %s", took)
	if took < lostAfter/2 {
		t.Errorf("the host was withdrawn after only %s", took)
	}
	e.client.AwaitServers(e.hosts[1])
	awaitGone(m, name)

	silent.Resume()
	e.client.AwaitServers(e.hosts...)
	load.StopClean()
}

func TestBrakeHoldsAGroupThatFallsSilentTogether(t *testing.T) {
	const lostAfter = 6 * time.Second
	m := newMesh(t)
	e := startEchoMesh(t, m, lab.PlaneOptions{Direct: true, Flags: []string{"--lost-after", lostAfter.String()}}, 3)
	load := e.client.StartLoad()
	var names []string
	for _, host := range e.hosts {
		names = append(names, host.Status().Host)
	}
	for _, host := range e.hosts {
		host.Kill()
	}
	braked := awaitGroupEvent(t, m, "BrakeApplied")
	awaitMetric(m, e.plane.Replicas[0].Health, `onboarding_plane_braked_hosts{group="server"`, 3)
	// Nothing may happen, so only time can show it.
	time.Sleep(time.Until(braked.Add(lostAfter + time.Second)))
	e.client.AwaitServers(e.hosts...)
	load.StopClean()

	if out := e.plane.Run("brake", "release", m.Namespace+"/server"); !strings.Contains(out, "3 host") {
		t.Errorf("the release printed %q", out)
	}
	for _, name := range names {
		awaitWithdrawn(m, name)
	}
}

func TestHostsMoveWhenAReplicaStopsOrDies(t *testing.T) {
	m := newMesh(t)
	e := startEchoMesh(t, m, lab.PlaneOptions{Replicas: 2, Flags: []string{"--lost-after=15s"}}, 2)
	first, second := e.plane.Replicas[0], e.plane.Replicas[1]
	before, load := entryVersions(m), e.client.StartLoad()
	awaitAllOn := func(replica *lab.Replica, hosts ...*lab.Host) {
		for _, host := range hosts {
			name := host.Await("to link to "+replica.Name, func(s lab.Status) bool { return linked(s) && s.Link.Replica == replica.Name }).Host
			awaitConnected(m, name, meta.ConditionTrue, replica.Name)
		}
	}
	m.Check(first.Stop(t.Context()))
	awaitAllOn(second, e.hosts[0], e.hosts[1], e.caller)
	m.Check(first.Start(t.Context()))
	if after := entryVersions(m); !maps.Equal(before, after) {
		t.Errorf("a handover wrote entries: %v became %v", before, after)
	}

	// This host's agent dies with its replica, so only the Lease can show that its link is gone.
	name := e.hosts[1].Status().Host
	second.Pause()
	e.hosts[1].Kill()
	second.Kill()
	awaitAllOn(first, e.hosts[0], e.caller)
	awaitConnected(m, name, meta.ConditionFalse, "")
	e.client.AwaitServers(e.hosts[0])
	load.StopClean()
}

func TestReplicaThatWakesLateOverwritesNothing(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{Replicas: 2, Flags: []string{"--lost-after=12s"}})
	host := plane.Join("web")
	before := host.AwaitServing()
	stalled, other := plane.Replicas[0], plane.Replicas[1]
	if before.Link.Replica != stalled.Name {
		stalled, other = other, stalled
	}
	stalled.Pause()
	awaitConnected(m, before.Host, meta.ConditionTrue, other.Name)
	stalled.Resume()
	awaitMetric(m, stalled.Health, "onboarding_plane_links", 0)
	// A clean stop finishes every write that the replica owes.
	m.Check(stalled.Stop(t.Context()))
	if link := host.Registration().Status.ActiveAgentConnection; link == nil || link.ConnectedTo != other.Name || host.Status().Link.Replica != other.Name {
		t.Errorf("the registration's link is %+v", link)
	}
}

func TestNothingChangesWithThePlaneOrTheAPIServerDown(t *testing.T) {
	const lostAfter = 9 * time.Second
	m := newPrivateMesh(t, cluster.IstiodOptions{})
	e := startEchoMesh(t, m, lab.PlaneOptions{Flags: []string{"--lost-after", lostAfter.String(), "--remove-after", lostAfter.String()}}, 1)
	host, replica := e.hosts[0], e.plane.Replicas[0]
	before, versions, load := host.Status(), entryVersions(m), e.client.StartLoad()
	for _, down := range []*process.Process{replica.Process, m.APIServer} {
		down.Kill()
		// The outage must outlast every timer.
		time.Sleep(lostAfter + 2*time.Second)
		if now := host.Status(); !now.Serving || len(now.Warnings) == 0 {
			t.Errorf("in an outage the host should serve and warn, but its status is %+v", now)
		}
		m.Check(down.Start(t.Context()))
		host.Await("to link again", linked)
		e.caller.Await("to link again", linked)
	}
	expectUndisturbed(t, host, before)
	if after := entryVersions(m); !maps.Equal(versions, after) {
		t.Errorf("the entries were written: %v became %v", versions, after)
	}
	load.StopClean()
}

func TestRebootedHostServesWithThePlaneDown(t *testing.T) {
	m := newMesh(t)
	e := startEchoMesh(t, m, lab.PlaneOptions{Direct: true}, 1)
	host := e.hosts[0]
	e.plane.Replicas[0].Kill()
	host.KillAll()
	e.servers[0].Kill()
	// The sidecar's files may be on a tmpfs.
	m.Check(errors.Join(os.RemoveAll(filepath.Join(host.StateDir, "sidecar")), os.RemoveAll(filepath.Join(host.StateDir, "app"))))
	m.Check(host.Start(t.Context()))
	host.Serve()
	host.AwaitServing()
	if call := e.client.AwaitServers(host); call.ServerID != m.Identity("server") {
		t.Errorf("the call was %+v", call)
	}
}

func TestHostReturnsWithEverythingExpired(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless, annotation("proxy.istio.io/config", "proxyMetadata: {SECRET_TTL: 10s}"))
	plane := m.StartPlane(lab.PlaneOptions{Flags: []string{"--lost-after=6s", "--remove-after=6s"}})
	token := plane.Token("web")
	host := m.StartHost(lab.HostOptions{Token: token})
	before := host.AwaitServing()
	host.KillAll()
	off := time.Now()
	m.Check(m.Client.Delete(t.Context(), tokenRecord(m, token)))
	// Kubernetes grants no token for less than ten minutes, so the stored one is aged by hand.
	path := filepath.Join(host.StateDir, "boot.json")
	stored, err := os.ReadFile(path)
	m.Check(err)
	aged := regexp.MustCompile(`"value":"[^"]+","expiresAt":"[^"]+"`).ReplaceAll(stored, []byte(`"value":"expired","expiresAt":"2020-01-01T00:00:00Z"`))
	if slices.Equal(aged, stored) {
		t.Fatal("boot.json holds no token")
	}
	m.Check(os.WriteFile(path, aged, 0o600))
	m.AddGroup("web", lab.Proxyless)
	awaitGone(m, before.Host)
	time.Sleep(time.Until(off.Add(11 * time.Second)))

	m.Check(host.Start(t.Context()))
	if now := host.Await("to serve on the new boot config", func(s lab.Status) bool {
		return linked(s) && time.Until(s.Sidecar.CertificateExpiresAt) > time.Hour
	}); now.Host != before.Host {
		t.Errorf("%s came back as %s", before.Host, now.Host)
	}
}

func TestHostThatThePlaneForgetsKeepsItsSidecar(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{})
	host := plane.Join("web")
	before := host.AwaitServing()
	plane.Run("forget", "--force", before.Host)
	if now := host.Await("to keep trying", func(s lab.Status) bool { return !s.Serving && s.Link.Failures >= 3 }); now.Sidecar.PID != before.Sidecar.PID {
		t.Errorf("the sidecar did not stay: %+v", now)
	}
	host.WriteFile("token", plane.Token("web"))
	host.Await("to join again", linked)
}

// This follows docs/failure-modes.md.
func TestRestoreIntoAnEmptyCluster(t *testing.T) {
	kubectl := programs.Need(t, "kubectl")
	lost := newPrivateMesh(t, cluster.IstiodOptions{})
	run := func(m *lab.Mesh, input string, args ...string) string {
		if input == "" {
			args = append(args, "-n", m.Namespace+"-plane")
		}
		cmd := exec.CommandContext(t.Context(), kubectl, append(args, "--kubeconfig", m.Kubeconfig, "--cache-dir", t.TempDir())...)
		cmd.Stdin = strings.NewReader(input)
		out, err := programs.Output(cmd)
		m.Check(err)
		return out
	}
	lost.AddGroup("web", lab.Proxyless)
	plane := lost.StartPlane(lab.PlaneOptions{})
	spent := plane.Token("web")
	host := lost.StartHost(lab.HostOptions{Token: spent, Unpacked: true})
	before := host.AwaitServing()
	unused := plane.Token("web")
	backups := []string{
		run(lost, "", "get", "secret", "onboarding-plane-ca", "-o", "yaml"), run(lost, "", "get", "enrollments,groupstates", "-o", "yaml"),
		run(lost, "", "get", "jointokens", "-A", "-o", "yaml"),
	}
	plane.Replicas[0].Kill()
	lost.Istiod.Kill()
	lost.APIServer.Kill()

	empty, err := lab.StartWith(t.Context(), lost.Binaries, cluster.IstiodOptions{})
	programs.Check(t, err)
	t.Cleanup(func() { programs.Check(t, empty.Close()) })
	m := empty.NewNamedMesh(t, lost.Namespace)
	m.AddNamespace(plane.Namespace)
	for _, backup := range backups {
		run(m, backup, "create", "-f", "-")
	}
	m.AddGroup("web", lab.Proxyless)
	m.StartPlane(lab.PlaneOptions{Flags: []string{"--listen", plane.Endpoint, "--advertise", plane.Endpoint}})

	// The new Istio has a new root too, so the sidecar needs a new certificate.
	host.Await("to serve in the new cluster", func(s lab.Status) bool { return linked(s) && s.Sidecar.PID != before.Sidecar.PID })
	m.Eventually("the entry", func() error {
		if entries := m.Entries(); len(entries) != 1 || entries[0].Name != before.Host || !lab.Healthy(entries[0]) {
			return fmt.Errorf("the entries are %v", entries)
		}
		return nil
	})

	joinWitness(t, m, unused, 1, nil)
	awaitRefusal(t, m.StartHost(lab.HostOptions{Name: "second", Token: spent}), "TOKEN_SPENT", "spent")
}
