//go:build long

package pods

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"mesh.internal/onboarding/lab/cloudmock"
	"mesh.internal/onboarding/lab/podcluster"
	"mesh.internal/onboarding/lab/programs"
)

// ecsPage returns the manifests of the page on ECS, and the health check of its task definition.
func ecsPage(t *testing.T) (manifests string, healthCheck []string) {
	page, err := os.ReadFile("../../docs/identity/ecs.md")
	programs.Check(t, err)
	var definition struct {
		ContainerDefinitions []struct{ HealthCheck struct{ Command []string } }
	}
	programs.Check(t, json.Unmarshal(regexp.MustCompile("(?s)```json\n(\\{\n  \"family\".*?)```").FindSubmatch(page)[1], &definition))
	return string(regexp.MustCompile("(?s)```yaml\n(apiVersion.*?)```").FindSubmatch(page)[1]), definition.ContainerDefinitions[0].HealthCheck.Command[1:]
}

func TestLongAgentImageRunsAsAnECSTask(t *testing.T) {
	programs.Need(t, "mmdebstrap")
	m := sharedCluster(t).NewMesh(t, "shop")
	// This pod takes the Service's requests once a task has gone.
	m.AddPod("ledger", "")
	m.AddPod("client", "")
	ecs := m.StartECS(cloudmock.ForTest(t))
	manifests, healthCheck := ecsPage(t)
	m.Apply(manifests)
	// Envoy opens /dev/stdout for this.
	m.Apply(`{apiVersion: telemetry.istio.io/v1, kind: Telemetry, metadata: {name: logs}, spec: {selector: {matchLabels: {class: ecs}}, accessLogging: [{providers: [{name: envoy}]}]}}`)
	roots := m.Run("kubectl get configmap onboarding-plane-config --output 'jsonpath={.data.trustBundle}' --namespace " + podcluster.PlaneNamespace)
	environment := map[string]string{
		"ONBOARDING_CONFIG": fmt.Sprintf(`{"apiVersion":"config.agent.onboarding.tetrate.io/v1alpha1","kind":"OnboardingConfiguration","onboardingEndpoint":{"host":%q},`+
			`"workload":{"labels":{"version":"v5"}},"workloadGroup":{"name":"ledger","namespace":"shop"}}`, podcluster.PlaneHost),
		// As the console leaves it.
		"ONBOARDING_AGENT_ROOT_CERTS": strings.ReplaceAll(roots, "\n", " "),
	}
	client, service := m.Pod("client"), m.Address("ledger", podcluster.HTTPPort)
	client.AwaitCall(service, m.Pod("ledger").Name)
	load := client.StartLoad(service)

	callPod := "curl -sS --fail --max-time 5 --header 'Host: " + m.Address("client", podcluster.HTTPPort) + "' http://127.0.0.2:8080/"
	for _, c := range []struct {
		podcluster.TaskDefinition
		// atSignal is what the application does at SIGTERM, before it exits.
		atSignal string
		// lossless is false for an application that is gone before any caller can have heard.
		lossless bool
	}{
		// Its last call comes after the time at which a VM's sidecar would have been stopped.
		{podcluster.TaskDefinition{Name: "patient", DropCapabilities: true, HealthCheck: healthCheck}, "sleep 22; " + callPod, true},
		{podcluster.TaskDefinition{Name: "abrupt", DropCapabilities: true, HealthCheck: healthCheck}, "true", false},
		{podcluster.TaskDefinition{Name: "as-tetrate"}, "sleep 10", true},
	} {
		c.Environment, c.Application = environment, fmt.Sprintf(`trap "%s; exit \$?" TERM; app serve --name %s --http 127.0.0.1:8080 & wait`, c.atSignal, c.Name)
		// With no second try, an application that starts before its sidecar ends the task.
		if c.HealthCheck != nil {
			c.Application = callPod + " || exit; " + c.Application
		}
		began := time.Now()
		task := ecs.RunTask(c.TaskDefinition)
		if call := client.AwaitCall(service, c.Name); call.ServerID != m.Identity("ledger") || call.ClientID != m.Identity("client") {
			t.Errorf("the call to %s was %+v", c.Name, call)
		}
		t.Logf("%s served %s after it was created", c.Name, time.Since(began).Round(time.Second))
		if call := task.AwaitCall(m.Address("client", podcluster.HTTPPort), "client"); call.ClientID != m.Identity("ledger") {
			t.Errorf("the call from %s was %+v", c.Name, call)
		}
		m.Await(fmt.Sprintf(`kubectl logs --namespace shop %s --container onboarding-agent | grep -F 'inbound|8080||'`, c.Name))
		load.AwaitCalls(100)

		before := load.Tally()
		application, agent := task.Stop()
		signalled := application.FinishedAt.Time
		if c.HealthCheck == nil {
			signalled = signalled.Add(-10 * time.Second)
		}
		load.AwaitCalls(100)
		after := load.Tally()
		failures := after.Failures[len(before.Failures):]
		t.Logf("stopping %s failed %d of %d requests; its agent took about %s from its signal", c.Name, len(failures), after.Calls-before.Calls, agent.FinishedAt.Sub(signalled))
		if len(failures) > 0 {
			t.Logf("the first: %v\nthe last: %v", failures[0], failures[len(failures)-1])
		}
		if c.lossless && len(failures) > 0 || before.ByServer[c.Name] == 0 {
			t.Errorf("%s answered %d requests, and must fail none", c.Name, before.ByServer[c.Name])
		}
		if application.ExitCode != 0 || agent.ExitCode != 0 || agent.FinishedAt.Sub(signalled) >= 30*time.Second {
			t.Errorf("in %s the application ended as %+v, and the agent as %+v", c.Name, application, agent)
		}
		if left := m.Run("kubectl get enrollments,war,workloadentries --all-namespaces --output name"); left != "" {
			t.Errorf("%s has left %s", c.Name, left)
		}
		load.AwaitCalls(100)
		if len(load.Tally().Failures) != len(after.Failures) {
			t.Errorf("requests still fail after %s has gone", c.Name)
		}
	}
}
