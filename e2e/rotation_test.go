package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"k8s.io/client-go/util/cert"

	"mesh.internal/onboarding/api/roots"
	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/cluster"
)

// heldRoots is the part of `hosts --json` that tells an operator when a root may go.
type heldRoots struct {
	MeshRoots, PlaneRoots []string
	CertificateRoot       string
}

func awaitRoots(m *lab.Mesh, plane *lab.Plane, what string, good func(heldRoots) bool) {
	m.Eventually("every host to report "+what, func() error {
		var hosts []heldRoots
		m.Check(json.Unmarshal([]byte(plane.Run("hosts", "--json")), &hosts))
		if len(hosts) == 0 || slices.ContainsFunc(hosts, func(held heldRoots) bool { return !good(held) }) {
			return fmt.Errorf("they report %+v", hosts)
		}
		return nil
	})
}

func TestMeshRootRotationFailsNoRequest(t *testing.T) {
	m := newPrivateMesh(t, cluster.IstiodOptions{Env: []string{"ISTIO_MULTIROOT_MESH=true"}})
	old, oldErr := cluster.NewMeshCA("old")
	next, nextErr := cluster.NewMeshCA("next")
	m.Check(errors.Join(oldErr, nextErr))
	plugIn := func(signer cluster.MeshCA, trusted ...cluster.MeshCA) {
		m.Check(m.PlugInCA(signer, trusted...))
		m.Check(m.Istiod.Restart(t.Context()))
	}
	plugIn(old)
	m.AddGroup("server", lab.Proxyless, m.EchoProbe(), quickRenewal)
	m.AddGroup("client", lab.Proxyless, quickRenewal)
	plane := m.StartPlane(lab.PlaneOptions{})
	steady, caller := plane.Join("server"), plane.Join("client")
	steady.Serve()
	client := caller.Dial("server")
	client.AwaitServers(steady)
	steadyBefore, callerBefore, load := steady.AwaitServing(), caller.AwaitServing(), client.StartLoad()

	servers := []*lab.Host{steady}
	for _, stage := range [][]cluster.MeshCA{{old, next}, {next, old}, {next}} {
		plugIn(stage[0], stage[1:]...)
		signer := roots.Fingerprints(stage[0].Certificate)[0]
		awaitRoots(m, plane, "the new bundle", func(held heldRoots) bool { return len(held.MeshRoots) == len(stage) && held.CertificateRoot == signer })
		// Only a new connection verifies certificates again.
		joined := plane.Join("server")
		joined.Serve()
		servers = append(servers, joined)
		client.AwaitServers(servers...)
	}
	load.StopClean()
	expectUndisturbed(t, steady, steadyBefore)
	expectUndisturbed(t, caller, callerBefore)
}

// relink has every host verify the plane afresh.
func relink(plane *lab.Plane, hosts ...*lab.Host) {
	for _, host := range hosts {
		failures := host.Status().Link.Failures
		plane.Balancer.Cut()
		host.Await("to link again", func(s lab.Status) bool { return linked(s) && s.Link.Failures > failures })
	}
}

func TestPlaneCARotationFailsNoRequest(t *testing.T) {
	m := newMesh(t)
	e := startEchoMesh(t, m, lab.PlaneOptions{Balanced: true, Flags: []string{"--lost-after=12s"}}, 1)
	host, sleeper := e.hosts[0], e.plane.Join("client")
	before, load, oldToken := host.Status(), e.client.StartLoad(), e.plane.Token("client")
	sleeper.AwaitServing()
	m.Check(sleeper.Stop(t.Context()))

	e.plane.Run("ca", "rotate")
	if _, err := e.plane.Try("ca", "retire"); err == nil {
		t.Fatal("the old root was retired while a host that knows no other was off")
	}
	m.Check(sleeper.Start(t.Context()))
	late := m.StartHost(lab.HostOptions{Token: oldToken})
	late.AwaitServing()
	awaitRoots(m, e.plane, "both roots", func(held heldRoots) bool { return len(held.PlaneRoots) == 2 })
	e.plane.Run("ca", "retire")
	awaitRoots(m, e.plane, "the new root alone", func(held heldRoots) bool { return len(held.PlaneRoots) == 1 })
	relink(e.plane, host, sleeper, late)
	m.Check(host.Restart(t.Context()))
	host.Await("to link from its stored roots", linked)
	expectUndisturbed(t, host, before)
	load.StopClean()
}

func TestPlaneCertificateIsReplacedWhileItRuns(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	put := func(name string, parts ...[]byte) string {
		path := filepath.Join(m.Processes.Dir, name)
		m.Check(errors.Join(os.WriteFile(path+".new", slices.Concat(parts...), 0o600), os.Rename(path+".new", path)))
		return path
	}
	// Each is a certificate followed by its own CA.
	old, oldKey, oldErr := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	next, nextKey, nextErr := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	m.Check(errors.Join(oldErr, nextErr))
	pair := put("tls.pem", old, oldKey)
	plane := m.StartPlane(lab.PlaneOptions{Balanced: true, Flags: []string{"--lost-after=12s", "--tls-cert", pair, "--tls-key", pair, "--trust-bundle", put("roots.pem", old)}})
	host := plane.Join("web")
	before := host.AwaitServing()

	put("roots.pem", old, next)
	awaitRoots(m, plane, "both", func(held heldRoots) bool { return len(held.PlaneRoots) == 4 })
	put("tls.pem", next, nextKey)
	put("roots.pem", next)
	awaitRoots(m, plane, "the new one alone", func(held heldRoots) bool { return slices.Equal(held.PlaneRoots, roots.Fingerprints(next)) })
	relink(plane, host)
	expectUndisturbed(t, host, before)
}
