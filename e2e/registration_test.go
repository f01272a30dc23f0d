package e2e

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"
	istio "istio.io/api/networking/v1alpha3"
	networking "istio.io/client-go/pkg/apis/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/plane/crd/registration"
)

// awaitGone waits until a host has neither registration nor entry.
func awaitGone(m *lab.Mesh, name string) {
	for _, object := range []client.Object{&registration.WorkloadAutoRegistration{}, &networking.WorkloadEntry{}} {
		m.Eventually(fmt.Sprintf("%T %s to go", object, name), func() error {
			err := m.Get(name, object)
			if apierrors.IsNotFound(err) {
				return nil
			}
			return errors.Join(errors.New("it is there"), err)
		})
	}
}

// awaitConnected waits until a registration's status says whether, and to which replica, its host is connected.
func awaitConnected(m *lab.Mesh, name string, want meta.ConditionStatus, replica string) {
	m.Eventually("AgentConnected to be "+string(want), func() error {
		var record registration.WorkloadAutoRegistration
		if err := m.Get(name, &record); err != nil {
			return err
		}
		connectedTo := ""
		if connection := record.Status.ActiveAgentConnection; connection != nil {
			connectedTo = connection.ConnectedTo
		}
		if record.Status.Condition(registration.ConditionAgentConnected).Status != want || connectedTo != replica ||
			record.Status.ObservedGeneration != record.Generation {
			return fmt.Errorf("generation %d has status %+v, connected to %q", record.Generation, record.Status, connectedTo)
		}
		return nil
	})
}

func TestRegistrationAndEntryDescribeTheHost(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless, `template: {network: west, locality: us/west/a, weight: 7, ports: {admin: 9901}}`)
	plane := m.StartPlane(lab.PlaneOptions{})
	host := plane.Join("web")
	name := host.AwaitServing().Host
	awaitConnected(m, name, meta.ConditionTrue, plane.Replicas[0].Name)

	var group networking.WorkloadGroup
	m.Check(m.Get("web", &group))
	record, entry := host.Registration(), host.Entry()
	if !meta.IsControlledBy(record, &group) || !meta.IsControlledBy(entry, record) {
		t.Errorf("the registration's owners are %+v and the entry's %+v", record.OwnerReferences, entry.OwnerReferences)
	}
	if !strings.HasPrefix(name, "web-") || record.Spec.Identity.JoinToken == nil {
		t.Errorf("registration %s has identity %+v", name, record.Spec.Identity)
	}
	if got := entry.Spec.GetLabels(); got["app"] != "web" || got["security.istio.io/tlsMode"] != "istio" {
		t.Errorf("the entry's labels are %v", got)
	}
	want := &istio.WorkloadEntry{
		Address: host.Address, ServiceAccount: "web", Network: "west", Locality: "us/west/a", Weight: 7,
		Ports: map[string]uint32{"grpc": uint32(m.AppPort), "admin": 9901},
	}
	if diff := cmp.Diff(want, &entry.Spec, protocmp.Transform(), protocmp.IgnoreFields(want, "labels")); diff != "" {
		t.Errorf("the entry (-want +got):\n%s", diff)
	}
	if listed := plane.Run("hosts"); !strings.Contains(listed, name) || !strings.Contains(listed, host.Address) {
		t.Errorf("hosts does not list %s at %s:\n%s", name, host.Address, listed)
	}

	sidecar := host.Status().Sidecar.PID
	host.Kill()
	awaitConnected(m, name, meta.ConditionFalse, "")
	m.Check(host.Start(t.Context()))
	awaitConnected(m, name, meta.ConditionTrue, plane.Replicas[0].Name)
	if again := host.AwaitServing(); again.Host != name || again.Sidecar.PID != sidecar {
		t.Errorf("the next agent is %s with sidecar %d, want %s with %d", again.Host, again.Sidecar.PID, name, sidecar)
	}
}

func TestDeletingTheGroupRemovesRegistrationAndEntry(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	host := m.StartPlane(lab.PlaneOptions{}).Join("web")
	before := host.AwaitServing()
	host.Entry()

	m.Check(m.Client.Delete(t.Context(), &networking.WorkloadGroup{ObjectMeta: meta.ObjectMeta{Namespace: m.Namespace, Name: "web"}}))
	awaitGone(m, before.Host)
	awaitRefusal(t, host, "GROUP_MISSING", m.Namespace+"/web")

	m.AddGroup("web", lab.Proxyless)
	after := host.Await("to return", func(s lab.Status) bool { return s.Link.Connected && s.Serving })
	if after.Host != before.Host || after.Sidecar.PID != before.Sidecar.PID {
		t.Errorf("the host returned as %+v, and was %+v", after, before)
	}
	host.Entry()
}

func TestPublishedRegistrationIsAccepted(t *testing.T) {
	page, err := os.ReadFile("../../shared/spec/workload-auto-registration.txt")
	if errors.Is(err, os.ErrNotExist) {
		t.Skip("Tetrate's published example is not beside the checkout")
	}
	m := newMesh(t)
	m.Check(err)
	example := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(page)
	if example == nil {
		t.Fatal("the page has no example")
	}
	// The example's "status: True" is a boolean to YAML, and a string in its own field table.
	objects, err := cluster.Decode(strings.Replace(string(example[1]), "status: True", `status: "True"`, 1))
	m.Check(err)
	published := objects[0]
	published.SetNamespace(m.Namespace)
	// Its owner is not here, so the garbage collector would take it.
	published.SetOwnerReferences(nil)

	stored := published.DeepCopy()
	m.Check(m.Client.Create(t.Context(), stored, client.FieldValidation("Strict")))
	m.Check(unstructured.SetNestedField(stored.Object, published.Object["status"], "status"))
	m.Check(m.Client.Status().Update(t.Context(), stored, client.FieldValidation("Strict")))
	for _, part := range []string{"spec", "status"} {
		if diff := cmp.Diff(published.Object[part], stored.Object[part]); diff != "" {
			t.Errorf("the API server changed the %s (-published +stored):\n%s", part, diff)
		}
	}
}
