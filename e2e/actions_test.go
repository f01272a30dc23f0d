package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	networking "istio.io/client-go/pkg/apis/networking/v1"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/plane/crd/registration"
)

func TestRestartOfAGroupKeepsToItsBudget(t *testing.T) {
	f := newFarm(t, 3)
	user := f.plane.AddUser("operator", "operator")
	var before []lab.Status
	for _, host := range f.hosts {
		before = append(before, host.AwaitServing())
	}
	// These hosts are proxyless, so each is withdrawn for its restart.
	changes := f.WatchEntries()
	defer changes.Stop()
	expectParts(t, user.Run("restart", "--group", "web", "--reason", "leak"), "[1/3]", "[3/3]", "has a new sidecar")
	out, withdrawn := map[string]bool{}, map[string]bool{}
	for len(withdrawn) < 3 || len(out) > 0 {
		entry, _ := (<-changes.ResultChan()).Object.(*networking.WorkloadEntry)
		delete(out, entry.Name)
		if !lab.Healthy(entry) {
			out[entry.Name], withdrawn[entry.Name] = true, true
		}
		if len(out) > 1 {
			t.Fatalf("%v were out together", out)
		}
	}
	for i, host := range f.hosts {
		after := host.AwaitServing()
		if after.Sidecar.PID == before[i].Sidecar.PID {
			t.Errorf("%s has its old sidecar", host.Name)
		}
		before[i] = after
	}
	awaitAudit(f.Mesh, f.plane, "audit=restart", "by=operator", "reason=leak")

	// The restart is on record, and is not made again.
	f.hosts[0].Kill()
	f.Check(f.hosts[0].Start(t.Context()))
	expectNoWithdrawal(t, f.Mesh, "web", 3*time.Second, func() {})
	if pid := f.hosts[0].AwaitServing().Sidecar.PID; pid != before[0].Sidecar.PID {
		t.Errorf("the restarted agent has replaced its sidecar %d with %d", before[0].Sidecar.PID, pid)
	}
}

func TestRestartThatFailsSaysSoAndCanBeRepeated(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	broken := filepath.Join(m.Processes.Dir, "broken")
	script := fmt.Sprintf(`%sif [ -e %s ]; then exit 1; fi; %s`, tellsVersion, broken, realSidecar)
	plane := m.StartPlane(lab.PlaneOptions{Flags: []string{"--propagation-delay=1s"}, SidecarDir: sidecarDir(t, m, map[string]string{oldVersion: script})})
	host := plane.Join("web")
	name := m.Namespace + "/" + host.AwaitServing().Host
	m.Check(os.WriteFile(broken, nil, 0o600))
	expectFailure(t, plane.Try, "restart "+name, "the host has undone it", "exit status 1")
	m.Check(os.Remove(broken))
	host.AwaitServing()
	expectParts(t, plane.Run("restart", name), "has a new sidecar")
}

func TestLabelFromTheClusterFailsAPrimaryOver(t *testing.T) {
	m := newMesh(t)
	m.AddHTTPGroup("db")
	m.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: primary}, spec: {selector: {app: db, role: primary}, ports: [{name: http, port: %d, targetPort: %d}]}}`,
		m.ServicePort, m.AppPort))
	plane := m.StartPlane(lab.PlaneOptions{Flags: []string{"--lost-after=1m"}})
	user := plane.AddUser("operator", "operator")
	first, second := plane.JoinHTTP("db", ""), plane.JoinHTTP("db", "")
	firstName, secondName := first.AwaitServing().Host, second.AwaitServing().Host
	expectRole := func(name, want string) {
		t.Helper()
		m.Eventually(name+" to have role "+want, func() error {
			var entry networking.WorkloadEntry
			var record registration.WorkloadAutoRegistration
			if err := errors.Join(m.Get(name, &entry), m.Get(name, &record)); err != nil {
				return err
			}
			if entry.Spec.GetLabels()["role"] != want || entry.Labels["role"] != want || record.Labels["role"] != want || record.Labels["app"] != "db" {
				return fmt.Errorf("the labels are %v and %v", entry.Spec.GetLabels(), record.Labels)
			}
			return nil
		})
	}

	user.Run("label", firstName, "role=primary", "--wait")
	caller := second.Caller("primary")
	caller.AwaitServers(first.Host)
	// Policies select by the labels that the sidecar has.
	awaitOutput(m, user.Try, "proxy-config "+firstName, `"role": "primary"`)
	expectFailure(t, user.Try, "label "+firstName+" role=replica", `already has the value "primary"`, "--overwrite")
	expectFailure(t, user.Try, "label "+firstName+" app=other --overwrite", `the group sets it to "db"`)
	expectFailure(t, user.Try, "label "+firstName+" istio.io/rev=x", "reserved")

	first.KillAll()
	awaitOutput(m, user.Try, "hosts "+firstName, "disconnected")
	user.Run("label", "-l", "role=primary", "role=replica", "--overwrite")
	user.Run("label", secondName, "role=primary")
	// The dead host is not withdrawn for a minute, so only the label takes it out of the Service.
	expectRole(firstName, "replica")
	caller.AwaitServers(second.Host)
	if strings.Contains(user.Run("hosts", firstName), "HostLost") {
		t.Error("the failover has waited for the host's withdrawal")
	}
	awaitAudit(m, plane, "audit=label", "by=operator", "host="+firstName)

	m.Check(second.Stop(t.Context()))
	awaitOutput(m, user.Try, "hosts -l role=primary --state absent", secondName)
	m.Check(second.Start(t.Context()))
	expectRole(secondName, "primary")
	user.Run("label", secondName, "role-", "--wait")
	expectRole(secondName, "")
}
