//go:build long

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/browser"
	"mesh.internal/onboarding/lab/cloudmock"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

// objects returns by kind and name all that the two namespaces hold, but for events, which Kubernetes expires.
func (c cloudMesh) objects(t *testing.T) map[string]string {
	kinds, err := discovery.NewDiscoveryClientForConfigOrDie(c.Config).ServerPreferredNamespacedResources()
	c.Check(err)
	found := map[string]string{}
	for _, group := range kinds {
		for _, kind := range slices.DeleteFunc(group.APIResources, func(r meta.APIResource) bool { return r.Kind == "Event" || !slices.Contains(r.Verbs, "list") }) {
			for _, namespace := range []string{c.Namespace, c.plane.Namespace} {
				var list unstructured.UnstructuredList
				list.SetAPIVersion(group.GroupVersion)
				list.SetKind(kind.Kind + "List")
				c.Check(c.Client.List(t.Context(), &list, client.InNamespace(namespace)))
				for _, item := range list.Items {
					found[kind.Kind+" "+namespace+"/"+item.GetName()] = fmt.Sprint(item.Object)
				}
			}
		}
	}
	return found
}

// Each task is the real agent. Of every ten, one is stopped as it starts, one is killed, and the others serve and are stopped.
func TestLongShortLivedTasksLeaveNothingBehind(t *testing.T) {
	const tasks, atOnce = 200, 10
	c := newECSMesh(t, "--lost-after=10s", "--remove-after=10s", "--keep-ephemeral-hosts=1m")
	start := func() (*cloudmock.RunningTask, *lab.Host) {
		task := c.clouds.RunTask(cloudmock.Task{})
		options := c.taskOptions(task)
		options.Quick = true
		return task, c.StartHost(options)
	}
	// The GroupState comes with the first host, and is the group's.
	_, first := start()
	first.AwaitServing()
	c.Eventually("the group's state", func() error {
		var states onboarding.GroupStateList
		c.Check(c.Client.List(t.Context(), &states, client.InNamespace(c.plane.Namespace)))
		return atLeast(len(states.Items), 1)
	})
	c.Check(first.Stop(t.Context()))
	before, began := c.objects(t), time.Now()

	var stopped []string
	for range tasks / atOnce {
		running, hosts := make([]*cloudmock.RunningTask, atOnce), make([]*lab.Host, atOnce)
		for i := range atOnce {
			running[i], hosts[i] = start()
		}
		hosts[0].Status()
		hosts[0].Signal(syscall.SIGTERM)
		for i := 1; i < atOnce; i++ {
			hosts[i].AwaitServing()
		}
		hosts[1].KillAll()
		running[1].Update(func(task *cloudmock.Task) { task.Stopping = true })
		for i := 2; i < atOnce; i++ {
			running[i].Update(func(task *cloudmock.Task) { task.Stopping = true })
			hosts[i].Signal(syscall.SIGTERM)
			stopped = append(stopped, running[i].Task().ID)
		}
		for i, host := range hosts {
			if code, err := host.Wait(t.Context()); i != 1 && (err != nil || code != 0) {
				t.Fatalf("%s ended with %d: %v", host.Name, code, err)
			}
		}
		// This is well before the plane would forget them by itself.
		listed := c.plane.Run("hosts", "--json")
		if at := slices.IndexFunc(stopped, func(id string) bool { return strings.Contains(listed, id) }); at >= 0 {
			t.Fatalf("task %s is still enrolled after its stop", stopped[at])
		}
	}
	t.Logf("%d tasks took %s; ECS had %d calls, and throttled %d", tasks, time.Since(began).Round(time.Second), c.clouds.Calls(cloudmock.ECS), c.clouds.Throttled(cloudmock.ECS))

	c.Eventually("the killed tasks to be forgotten", func() error {
		for name, content := range c.objects(t) {
			if _, old := before[name]; !old || strings.Contains(content, "-ecs-batch-") {
				return fmt.Errorf("%s is left: %.2000s", name, content)
			}
		}
		return nil
	})
}

func TestLongDashboardFindsATaskByItsID(t *testing.T) {
	c := newECSMesh(t)
	task := c.clouds.RunTask(cloudmock.Task{})
	name := c.StartHost(c.taskOptions(task)).AwaitServing().Host
	d := openDashboard(t, c.Mesh, browser.Open(t), c.plane.AddUser("operator", "operator"))
	d.Await("main", c.Namespace+"/ledger")
	d.search(task.Task().ID, name)
	d.Await("main", "ECS task", "ECS cluster", "batch", "Task role", "ledger-task")
	d.look("ecs")
}
