package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
)

// The binaries and the shared lab are made when a test first asks for them.
var (
	binaries  func() (lab.Binaries, error)
	sharedLab func() (*lab.Lab, error)
)

func TestMain(m *testing.M) {
	var (
		files   *process.Group
		started *lab.Lab
	)
	binaries = sync.OnceValues(func() (_ lab.Binaries, err error) {
		if files, err = process.NewGroup(context.Background()); err != nil {
			return lab.Binaries{}, err
		}
		return buildBinaries(context.Background(), files.Dir)
	})
	sharedLab = sync.OnceValues(func() (*lab.Lab, error) {
		built, err := binaries()
		if err != nil {
			return nil, err
		}
		started, err = lab.StartWith(context.Background(), built, cluster.IstiodOptions{})
		return started, err
	})
	code := m.Run()
	var err error
	if started != nil {
		err = started.Close()
	}
	if files != nil {
		err = errors.Join(err, files.Close())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// newMesh gives a test its own namespace in the shared lab, and runs it in
// parallel. The test must leave the cluster's processes alone.
func newMesh(t *testing.T) *lab.Mesh {
	t.Helper()
	t.Parallel()
	shared, err := sharedLab()
	programs.Check(t, err)
	return shared.NewMesh(t)
}

// newPrivateMesh is newMesh in a lab of the test's own, which it may break.
func newPrivateMesh(t *testing.T, istio cluster.IstiodOptions) *lab.Mesh {
	t.Helper()
	t.Parallel()
	return newSerialMesh(t, istio)
}

// newSerialMesh is newPrivateMesh for a test that needs the machine to itself.
func newSerialMesh(t *testing.T, istio cluster.IstiodOptions) *lab.Mesh {
	t.Helper()
	built, err := binaries()
	programs.Check(t, err)
	private, err := lab.StartWith(t.Context(), built, istio)
	programs.Check(t, err)
	t.Cleanup(func() {
		if err := private.Close(); err != nil {
			t.Error(err)
		}
	})
	return private.NewMesh(t)
}

// echoMesh is a plane, hosts of group "server" that serve, and a client on a
// host of group "client" whose calls reach them all.
type echoMesh struct {
	plane   *lab.Plane
	hosts   []*lab.Host
	servers []*lab.Server
	caller  *lab.Host
	client  *lab.Client
}

func startEchoMesh(t *testing.T, m *lab.Mesh, options lab.PlaneOptions, servers int) echoMesh {
	t.Helper()
	m.AddGroup("server", lab.Proxyless, m.EchoProbe())
	m.AddGroup("client", lab.Proxyless)
	e := echoMesh{plane: m.StartPlane(options)}
	for range servers {
		e.hosts = append(e.hosts, e.plane.Join("server"))
	}
	e.caller = e.plane.Join("client")
	for _, host := range e.hosts {
		e.servers = append(e.servers, host.Serve())
	}
	for _, host := range e.hosts {
		host.AwaitServing()
	}
	e.client = e.caller.Dial("server")
	e.client.AwaitServers(e.hosts...)
	return e
}
