// Package lab runs the built agent and plane against a real cluster and istiod.
//
// A Lab is shared. Each test takes a Mesh, which is a namespace of its own, and
// starts a Plane, Hosts and applications in it. Methods end the test when they
// fail, unless they return an error, and everything ends with the test.
package lab

import (
	"context"
	"errors"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"

	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/lab/sidecardeb"
	"mesh.internal/onboarding/plane/crd/externalworkload"
	"mesh.internal/onboarding/plane/crd/policy"
)

// Lab is a cluster with istiod, and the programs to run against it.
type Lab struct {
	*cluster.Cluster
	Binaries
	Istiod *cluster.Istiod

	meshes atomic.Int32
	// unpacking guards the one copy of the sidecar that hosts share.
	unpacking sync.Mutex
}

// Binaries holds the paths of what the lab runs.
type Binaries struct {
	Agent, Plane string
	// AgentCommand and PlaneCommand run the short commands. They never have the race detector, which is slow to start.
	AgentCommand, PlaneCommand string
	// Echo and App are the test applications, for proxyless gRPC and for Envoy.
	Echo, App string
	// Sidecar is an istio-sidecar .deb, alone in its directory.
	Sidecar string
}

// Start builds the binaries and starts a cluster. ctx bounds only the start.
func Start(ctx context.Context, istio cluster.IstiodOptions) (*Lab, error) {
	binaries, err := Build(ctx)
	if err != nil {
		return nil, err
	}
	return StartWith(ctx, binaries, istio)
}

// StartWith is Start for binaries that are already built.
func StartWith(ctx context.Context, binaries Binaries, istio cluster.IstiodOptions) (*Lab, error) {
	options := cluster.Options{GarbageCollector: true}
	options.Kinds = append(options.Kinds, policy.AddToScheme, externalworkload.AddToScheme)
	c, err := cluster.Start(ctx, options)
	if err != nil {
		return nil, err
	}
	istiod, err := c.StartIstiod(ctx, istio)
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return &Lab{Cluster: c, Binaries: binaries, Istiod: istiod}, nil
}

// Build brings the binaries up to date. The settings ONBOARDING_LAB_ONBOARDING_AGENT
// and ONBOARDING_LAB_ONBOARDING_PLANE name prebuilt ones instead.
func Build(ctx context.Context) (Binaries, error) {
	var (
		b   Binaries
		err error
	)
	if b.Agent, b.AgentCommand, err = product(ctx, "onboarding-agent"); err != nil {
		return b, err
	}
	if b.Plane, b.PlaneCommand, err = product(ctx, "onboarding-plane"); err != nil {
		return b, err
	}
	if b.Echo, err = programs.Build(ctx, "lab/cmd/echo", false); err != nil {
		return b, err
	}
	if b.App, err = programs.Build(ctx, "lab/cmd/app", false); err != nil {
		return b, err
	}
	contents, err := sidecardeb.Standard(ctx, cluster.IstioVersion)
	if err != nil {
		return b, err
	}
	b.Sidecar, err = sidecardeb.Build(ctx, contents)
	return b, err
}

// product builds a daemon with the race detector when the caller has it.
func product(ctx context.Context, name string) (daemon, plain string, err error) {
	if programs.Overridden(name) {
		plain, err = programs.Find(ctx, name)
		return plain, plain, err
	}
	plain, err = programs.Build(ctx, filepath.Join("cmd", name), false)
	if info, ok := debug.ReadBuildInfo(); err != nil || !ok || !slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return plain, plain, err
	}
	daemon, err = programs.Build(ctx, filepath.Join("cmd", name), true)
	return daemon, plain, err
}

// command runs one of the product's short commands, with none of the user's environment.
func command(ctx context.Context, env []string, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append([]string{}, env...)
	return programs.OutputWhileAlive(cmd)
}
