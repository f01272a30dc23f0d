package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/cloudmock"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

const ecsPolicy = `
apiVersion: authorization.onboarding.tetrate.io/v1alpha1
kind: OnboardingPolicy
metadata: {name: tasks}
spec:
  allow:
  - workloads: [{aws: {accounts: ["` + cloudmock.Account + `"], ecs: {clusters: [batch], iamRoleNames: [ledger-task]}}}]
    onboardTo: [{workloadGroupSelector: {}}]`

func newECSMesh(t *testing.T, flags ...string) cloudMesh {
	c := newCloudMesh(t, "", flags...)
	// Nothing calls these hosts.
	c.AddGroup("ledger", lab.Proxyless, `metadata: {annotations: {proxy.istio.io/config: "terminationDrainDuration: 0s"}}`)
	c.Apply(ecsPolicy)
	return c
}

// taskOptions are those of an agent that learns from its environment that it is in a task.
func (c cloudMesh) taskOptions(task *cloudmock.RunningTask) lab.HostOptions {
	options := c.plane.Configured("ledger")
	options.AgentConfig, options.Address, options.OwnAddress = "host: {auto: {}}", task.Task().PrivateIP, true
	for name, value := range task.Environment(task.URL()) {
		options.Env = append(options.Env, name+"="+value)
	}
	return options
}

func TestECSTaskJoinsAndLeavesNoEnrollment(t *testing.T) {
	c := newECSMesh(t)
	task, other := c.clouds.RunTask(cloudmock.Task{Missing: true}), c.clouds.RunTask(cloudmock.Task{Cluster: "other"})
	id, host := task.Task().ID, c.StartHost(c.taskOptions(task))
	stranger := c.StartHost(c.taskOptions(other))
	options := c.taskOptions(c.clouds.RunTask(cloudmock.Task{}))
	options.Address, options.OwnAddress = other.Task().PrivateIP, false
	impostor := c.StartHost(options)

	awaitRefusal(t, host, "UNAVAILABLE", "MISSING")
	task.Update(func(task *cloudmock.Task) { task.Missing = false })
	awaitRefusal(t, stranger, "NOT_ADMITTED", "aws.ecs.clusters")
	awaitRefusal(t, impostor, "PROOF_FORGED", other.Task().PrivateIP)
	serving := host.AwaitServing()
	if want := "ledger-aws-aws-" + cloudmock.Account + "-us-east-1a-ecs-batch-" + id; serving.Host != want {
		t.Errorf("the task is registered as %s, want %s", serving.Host, want)
	}
	if entry := host.Entry(); entry.Spec.GetAddress() != task.Task().PrivateIP || entry.Spec.GetLocality() != "us-east-1/us-east-1a" {
		t.Errorf("its entry is %v", &entry.Spec)
	}
	awaitEntryCount(c.Mesh, 1)

	if shown := strings.Join(strings.Fields(c.plane.Run("describe", id)), " "); !strings.Contains(shown, "Identity ecs") || !strings.Contains(shown, id+" in cluster batch, with role ledger-task") {
		t.Errorf("describe shows %s", shown)
	}
	if listed := c.plane.Run("hosts", "--json"); !strings.Contains(listed, `"identity": "ecs"`) || !strings.Contains(listed, `"cluster": "batch"`) {
		t.Errorf("hosts shows %s", listed)
	}
	identity, err := json.Marshal(host.Registration().Spec.Identity)
	c.Check(err)
	manifests := filepath.Join(t.TempDir(), "manifests.yaml")
	c.Check(os.WriteFile(manifests, []byte(ecsPolicy+"\n---\n{apiVersion: networking.istio.io/v1, kind: WorkloadGroup, metadata: {name: ledger}, spec: {template: {}}}"), 0o600))
	c.plane.Run("policy", "check", "-f", manifests, "--identity", host.WriteFile("identity.json", string(identity)), "--group", "shop/ledger")

	task.Update(func(task *cloudmock.Task) { task.Stopping = true })
	c.Eventually("the task to be withdrawn", func() error {
		if lab.Healthy(host.Entry()) {
			return fmt.Errorf("%s is healthy", serving.Host)
		}
		return nil
	})
	if stopping := host.Status(); stopping.Phase != "withdrawing" || stopping.Sidecar.PID != serving.Sidecar.PID {
		t.Errorf("before its signal the task is %+v", stopping)
	}
	c.Check(host.Stop(t.Context()))
	var left onboarding.EnrollmentList
	c.Check(c.Client.List(t.Context(), &left, client.InNamespace(c.plane.Namespace)))
	for _, enrollment := range left.Items {
		if enrollment.Spec.Host == serving.Host {
			t.Errorf("%s is left", enrollment.Name)
		}
	}
	awaitEntryCount(c.Mesh, 0)
}

// Whoever may assume a task's role can run an agent that does not stop with the task.
func TestECSTaskThatHasEndedLosesItsAdmission(t *testing.T) {
	c := newECSMesh(t, "--cloud-recheck=1s", "--admission-grace=2s", "--lost-after=12s")
	task := c.clouds.RunTask(cloudmock.Task{})
	host := c.StartHost(c.taskOptions(task))
	host.AwaitServing()
	task.Update(func(task *cloudmock.Task) { task.Missing = true })
	host.Await("to be told why", func(s lab.Status) bool {
		return s.Link.Reason == "ADMISSION_ENDED" && strings.Contains(s.Verdict, "the task has ended")
	})
	awaitEntryCount(c.Mesh, 0)
}
