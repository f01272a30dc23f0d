package podcluster

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/lab/cloudmock"
	"mesh.internal/onboarding/lab/programs"
)

const agentImage = Registry + "/lab/onboarding-agent:current"

// ECS runs pods as ECS runs tasks, with the mocks in AWS's place.
type ECS struct {
	mesh   *Mesh
	clouds *cloudmock.Clouds
}

// StartECS pushes the agent's image, built by the recipe that users follow, and installs a plane that trusts the mocks.
func (m *Mesh) StartECS(clouds *cloudmock.Clouds) ECS {
	m.t.Helper()
	checkout, err := programs.Checkout()
	m.Check(err)
	dist := m.path("ecs")
	m.Check(programs.Make(m.t.Context(), checkout, "agent-image", "ARCHES="+architecture, "DIST="+dist))
	m.Check(m.inCheckout(m.t.Context(), fmt.Sprintf("make push-agent-image DIST=%q IMAGE=%s", dist, agentImage)))

	listener := m.listenOutside()
	clouds.ServeAt(listener)
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	trusted, err := os.ReadFile(clouds.ConfigFile())
	m.Check(err)
	credentials := filepath.Dir(clouds.ConfigFile())
	moved := strings.NewReplacer(clouds.URL, "https://"+net.JoinHostPort(Outside, port), credentials, "/etc/onboarding-plane/credentials").Replace(string(trusted))
	m.Check(m.writeFiles(map[string]string{"ecs/values.json": `{"identitySecret": "clouds", "identity": ` + moved + "}"}))
	m.RemovePlaneAtEnd()
	m.Run(fmt.Sprintf("kubectl create namespace %s; kubectl create secret generic clouds --namespace %[1]s --from-file %q", PlaneNamespace, credentials))
	release := m.Current
	release.Values = "--values " + dist + "/values.json"
	m.InstallPlane(release)
	return ECS{m, clouds}
}

func (m *Mesh) listenOutside() net.Listener {
	m.t.Helper()
	listener, err := m.node.Listen(outsideAddress + ":0")
	m.Check(err)
	m.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// TaskDefinition is the part of one that a pod can follow.
type TaskDefinition struct {
	Name string
	// Environment is the agent's, and Application the shell command of the other container.
	Environment map[string]string
	Application string
	// HealthCheck, if set, is the agent's, and the application then depends on it: it starts later, and is stopped sooner.
	HealthCheck []string
	// DropCapabilities drops them all. Otherwise the agent has a container's usual ones, as on Fargate.
	DropCapabilities bool
}

// Task is a pod with no injection, and its record in the mock of ECS.
type Task struct {
	*Workload
	InECS *cloudmock.RunningTask
}

// RunTask waits until the task's application has started.
func (e ECS) RunTask(definition TaskDefinition) Task {
	m, inECS := e.mesh, e.clouds.RunTask(cloudmock.Task{NoAddress: true})
	m.t.Helper()
	listener := m.listenOutside()
	go func() { _ = http.Serve(listener, inECS) }()

	agent := core.Container{Name: "onboarding-agent", Image: agentImage, SecurityContext: &core.SecurityContext{RunAsUser: new(int64(0))}}
	for _, variables := range []map[string]string{definition.Environment, inECS.Environment("http://" + listener.Addr().String())} {
		for name, value := range variables {
			agent.Env = append(agent.Env, core.EnvVar{Name: name, Value: value})
		}
	}
	if definition.DropCapabilities {
		agent.SecurityContext.Capabilities, agent.SecurityContext.AllowPrivilegeEscalation = &core.Capabilities{Drop: []core.Capability{"ALL"}}, new(false)
	}
	pod := &core.Pod{Spec: core.PodSpec{
		Containers:    []core.Container{{Name: "app", Image: appImage, Command: []string{"sh", "-c", definition.Application}}},
		RestartPolicy: core.RestartPolicyNever, AutomountServiceAccountToken: new(false), TerminationGracePeriodSeconds: new(int64(30)),
		// istiod knows a pod by its address once it is ready, and would take the sidecar for the pod's.
		ReadinessGates: []core.PodReadinessGate{{ConditionType: "example.com/never"}},
	}}
	if definition.HealthCheck == nil {
		pod.Spec.Containers = append(pod.Spec.Containers, agent)
	} else {
		agent.RestartPolicy = new(core.ContainerRestartPolicyAlways)
		agent.StartupProbe = &core.Probe{ProbeHandler: core.ProbeHandler{Exec: &core.ExecAction{Command: definition.HealthCheck}}, PeriodSeconds: 5, TimeoutSeconds: 5, FailureThreshold: 60}
		// ECS gives each of the two its own 30 s.
		pod.Spec.InitContainers, pod.Spec.TerminationGracePeriodSeconds = []core.Container{agent}, new(int64(60))
	}
	// The finalizer keeps the record of how the containers ended.
	pod.Namespace, pod.Name, pod.Labels, pod.Finalizers = m.Namespace, definition.Name, map[string]string{"sidecar.istio.io/inject": "false"}, []string{"example.com/keep"}
	m.Check(m.Client.Create(m.t.Context(), pod))
	m.t.Cleanup(func() {
		_, _ = m.shell(context.Background(), fmt.Sprintf(`kubectl patch pod --namespace %s %s --patch '{"metadata": {"finalizers": null}}'`, m.Namespace, pod.Name))
	})
	task := Task{&Workload{Name: pod.Name, mesh: m}, inECS}
	task.Address = task.await("to have an address", func(status core.PodStatus) bool { return status.PodIP != "" }).PodIP
	inECS.Update(func(t *cloudmock.Task) { t.PrivateIP, t.NoAddress = task.Address, false })
	task.await("to run", func(status core.PodStatus) bool { return status.Phase == core.PodRunning })
	return task
}

func (t Task) await(what string, condition func(core.PodStatus) bool) core.PodStatus {
	m := t.mesh
	m.t.Helper()
	var pod core.Pod
	m.Eventually("task "+t.Name+" "+what, func() error {
		if err := m.Client.Get(m.t.Context(), client.ObjectKey{Namespace: m.Namespace, Name: t.Name}, &pod); err != nil || condition(pod.Status) {
			return err
		}
		status, _ := json.Marshal(pod.Status)
		return fmt.Errorf("its status is %s", status)
	})
	return pod.Status
}

// Stop changes the task's metadata and signals its containers in the same moment, and returns how each has ended.
func (t Task) Stop() (application, agent core.ContainerStateTerminated) {
	m := t.mesh
	m.t.Helper()
	pod := new(core.Pod)
	pod.Namespace, pod.Name = m.Namespace, t.Name
	m.Check(m.Client.Delete(m.t.Context(), pod))
	t.InECS.Update(func(task *cloudmock.Task) { task.Stopping = true })
	t.await("to end", func(status core.PodStatus) bool {
		for _, container := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
			switch ended := container.State.Terminated; {
			case ended == nil:
				return false
			case container.Name == "app":
				application = *ended
			default:
				agent = *ended
			}
		}
		return true
	})
	return application, agent
}
