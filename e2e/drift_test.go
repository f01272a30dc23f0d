package e2e

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/lab"
)

func TestPlaneStartsWithAServedNamespaceDeleted(t *testing.T) {
	m := newMesh(t)
	other := m.Namespace + "-team"
	m.AddNamespace(other)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{Serves: []string{other}})
	namespace, replica := &core.Namespace{ObjectMeta: meta.ObjectMeta{Name: other}}, plane.Replicas[0]
	m.Check(m.Client.Delete(t.Context(), namespace))
	m.Eventually("the namespace to go", func() error {
		if err := m.Client.Get(t.Context(), client.ObjectKeyFromObject(namespace), namespace); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("it is there"), err)
		}
		return nil
	})
	m.Check(replica.Restart(t.Context()))
	joinWitness(t, m, plane.Token("web"), 1, nil)
	if log := replica.Log(); !strings.Contains(log, "deleted or closed to the plane") {
		t.Errorf("the plane's log does not name the namespace:\n%s", log)
	}

	t.Log("it is served again once it and its RoleBinding are back")
	m.AddNamespace(other)
	plane.InstallRBAC()
	m.Check(m.Cluster.Apply(t.Context(), other, "{apiVersion: networking.istio.io/v1, kind: WorkloadGroup, metadata: {name: web}, spec: {template: {}}}"))
	joinWitness(t, m, plane.Run("token", "create", other+"/web"), 2, nil)
}

func TestDeletedCAIsPutBackAndNeverReplacedInSilence(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{})
	joinWitness(t, m, plane.Token("web"), 1, nil)
	replica, key := plane.Replicas[0], client.ObjectKey{Namespace: plane.Namespace, Name: "onboarding-plane-ca"}
	var before, after core.Secret
	m.Check(m.Client.Get(t.Context(), key, &before))
	m.Check(m.Client.Delete(t.Context(), before.DeepCopy()))
	m.Eventually("the Secret to be back", func() error { return m.Client.Get(t.Context(), key, &after) })
	if !maps.EqualFunc(before.Data, after.Data, slices.Equal) {
		t.Error("it holds another CA")
	}

	m.Check(replica.Stop(t.Context()))
	m.Check(m.Client.Delete(t.Context(), &after))
	if err := replica.Start(t.Context()); err == nil || !strings.Contains(replica.Log(), "would lock out the enrolled hosts") {
		t.Fatalf("with no CA the plane's start gave %v", err)
	}
	plane.Run("ca", "create")
	m.Check(replica.Start(t.Context()))
	joinWitness(t, m, plane.Token("web"), 2, nil)
}

func TestAnotherToolsLabelAndFinalizerOnAnEntry(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{})
	host := joinWitness(t, m, plane.Token("web"), 1, nil)
	patch := func(metadata string) {
		m.Check(m.Client.Patch(t.Context(), m.Entries()[0], client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata": %s}`, metadata))))
	}
	patch(`{"labels": {"cost-center": "42"}, "finalizers": ["example.com/audit"]}`)
	m.AddGroup("web", lab.Proxyless, "template: {weight: 2}")
	host.await("to have the edit", func() bool { return m.Entries()[0].Spec.GetWeight() == 2 })
	if labels := m.Entries()[0].Labels; labels["cost-center"] != "42" {
		t.Errorf("the entry's labels are %v", labels)
	}

	name := m.Entries()[0].Name
	plane.Run("evict", name)
	awaitWithdrawn(m, name)
	patch(`{"finalizers": null}`)
	awaitGone(m, name)
}

func TestForgetAsksBeforeItDropsAHostAndClearsOutAbsentOnes(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{Flags: []string{"--lost-after=6s", "--remove-after=6s"}})
	hosts := joinWitnesses(t, m, plane, "web", 1, 2)
	serving, gone := m.Entries()[0].Name, m.Entries()[1].Name
	if _, err := plane.Try("forget", serving); err == nil || !strings.Contains(err.Error(), "--force") {
		t.Errorf("forgetting a serving host gave %v", err)
	}
	hosts[1].die()
	awaitGone(m, gone)
	if out := plane.Run("forget", "--state=absent", "--older-than=1h"); !strings.Contains(out, "No host") {
		t.Errorf("a host that has only just gone was forgotten: %s", out)
	}
	m.Eventually("the absent host to be forgotten", func() error {
		if out := plane.Run("forget", "--state=absent", "--older-than=1s"); !strings.Contains(out, gone) || strings.Contains(out, serving) {
			return errors.New(out)
		}
		return nil
	})
	plane.Run("forget", "--force", serving)
	if countHealthy(m, "web") > 0 {
		t.Error("a forgotten host still gets traffic")
	}
}

func TestHostsOfAnEphemeralTokenLeaveNoEnrollment(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{Flags: []string{"--lost-after=6s", "--remove-after=6s", "--keep-ephemeral-hosts=1s"}})
	lasting, ephemeral := joinWitness(t, m, plane.Token("web"), 1, nil), joinWitness(t, m, plane.Token("web", "--ephemeral"), 2, nil)
	lasting.die()
	ephemeral.die()
	m.Eventually("only the other host to be left", func() error {
		if out := plane.Run("hosts"); strings.Contains(out, "vm2") || !strings.Contains(out, "absent") {
			return errors.New(out)
		}
		return nil
	})
}

func TestRetiringARootMindsTheTokensThatNeedIt(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{})
	plane.Token("web", "--uses=1000", "--ttl", (365 * 24 * time.Hour).String())
	plane.Run("ca", "rotate")
	if _, err := plane.Try("ca", "retire"); err == nil || !strings.Contains(err.Error(), "1 usable token") {
		t.Fatalf("retiring the token's only root gave %v", err)
	}
	plane.Run("ca", "retire", "--force")
	m.Eventually("the token to be listed as dead", func() error {
		if out := plane.Run("token", "list", "-n", m.Namespace); !strings.Contains(out, "RootRetired") {
			return errors.New(out)
		}
		return nil
	})
}
