package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/programs"
)

// copyState returns a copy of a host's state directory, as in an image of its disk.
func copyState(m *lab.Mesh, host *lab.Host) string {
	dir := filepath.Join(m.Processes.Dir, fmt.Sprint("copy", m.Port()))
	_, err := programs.Output(exec.Command("cp", "-a", host.StateDir, dir))
	m.Check(err)
	return dir
}

func storedKey(m *lab.Mesh, host *lab.Host) string {
	text, err := os.ReadFile(filepath.Join(host.StateDir, "identity.json"))
	m.Check(err)
	var stored struct{ State struct{ Key string } }
	m.Check(json.Unmarshal(text, &stored))
	return stored.State.Key
}

// expectUndisturbed checks that a host serves with the name and the sidecar that it had.
func expectUndisturbed(t *testing.T, host *lab.Host, before lab.Status) {
	t.Helper()
	if now := host.Status(); !now.Serving || now.Host != before.Host || now.Sidecar.PID != before.Sidecar.PID || !lab.Healthy(host.Entry()) {
		t.Errorf("%s was %+v, and is %+v", host.Name, before, now)
	}
}

func TestCopyOfATokenHostIsRefused(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{Replicas: 2})
	original := plane.Join("web")
	before := original.AwaitServing()
	version := original.Entry().ResourceVersion

	// The balancer sends the copy to each replica in turn.
	copied := m.StartHost(lab.HostOptions{StateDir: copyState(m, original)})
	awaitRefusal(t, copied, "DUPLICATE_HOST", "same key")
	copied.Await("to have tried both replicas", func(s lab.Status) bool { return s.Link.Failures >= 3 && s.Link.Reason == "DUPLICATE_HOST" })
	expectUndisturbed(t, original, before)
	if entry := original.Entry(); entry.ResourceVersion != version || original.Status().Link.Failures > 0 {
		t.Errorf("the copy disturbed the original's link, or its entry: %v", entry)
	}
}

func TestRebootAndHalfOpenLinkAreNotCopies(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{Replicas: 2, Flags: []string{"--lost-after=12s"}})
	host := plane.Join("web")
	before, uid := host.AwaitServing(), host.Registration().UID

	t.Log("a restarted agent takes over its half-open link at once")
	plane.Balancer.BlackHole()
	host.Kill()
	plane.Balancer.Restore()
	m.Check(host.Start(t.Context()))
	if now := host.Await("to link", func(s lab.Status) bool { return s.Serving && s.Link.Connected }); now.Link.Failures > 0 {
		t.Errorf("the agent was turned away %d times", now.Link.Failures)
	}
	expectUndisturbed(t, host, before)

	t.Log("after a power cut the host returns once the old link has fallen silent")
	plane.Balancer.BlackHole()
	host.KillAll()
	plane.Balancer.Restore()
	// To the plane, a directory with a new inode is what a new boot id is.
	rebooted := m.StartHost(lab.HostOptions{StateDir: copyState(m, host), Address: host.Address})
	rebooted.Await("to link", func(s lab.Status) bool { return s.Serving && s.Link.Connected })
	if record := rebooted.Registration(); record.UID != uid {
		t.Errorf("the host has a new registration, %s", record.Name)
	}
}

func TestAddressOfALiveHostClashesAndOfADeadOneIsReused(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{Flags: []string{"--lost-after=9s"}})
	holder := plane.Join("web")
	before := holder.AwaitServing()

	newcomer := m.StartHost(lab.HostOptions{Token: plane.Token("web"), Address: holder.Address})
	awaitVerdict(newcomer, "already has address")
	expectUndisturbed(t, holder, before)

	holder.KillAll()
	name := newcomer.AwaitServing().Host
	awaitGone(m, before.Host)
	if entries := m.Entries(); len(entries) != 1 || entries[0].Name != name {
		t.Errorf("the entries are %v", entries)
	}
}

func TestHostThatReturnsWithOtherLabelsKeepsItsEntry(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{Flags: []string{"--propagation-delay=100ms"}})
	host := m.StartHost(lab.HostOptions{Token: plane.Token("web"), OnboardingConfig: "workload: {labels: {track: old}}"})
	host.AwaitServing()
	uid := host.Entry().UID
	host.WriteFile("onboarding.yaml", "workload: {labels: {track: new, app: other}}")
	m.Check(host.Restart(t.Context()))
	m.Eventually("the sidecar to have the new label", func() error {
		environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", host.AwaitServing().Sidecar.PID))
		if !strings.Contains(string(environment), `"track":"new"`) {
			return fmt.Errorf("its environment is %q", environment)
		}
		return nil
	})
	if entry := host.Entry(); entry.UID != uid || entry.Spec.GetLabels()["track"] != "new" || entry.Spec.GetLabels()["app"] != "web" {
		t.Errorf("the entry is %v", entry)
	}
}
