package agent

import (
	"cmp"
	"context"
	"fmt"

	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/account"
	"mesh.internal/onboarding/sidecar/veth"
)

// NetworkUp makes the accounts and the network of one of several workloads, from what is stored.
// So at a boot the application starts behind its closed ports, whether or not the agent does.
func NetworkUp(ctx context.Context, dir state.Dir, name string) error {
	stored, err := dir.Workload(name)
	if stored == nil {
		return cmp.Or(err, control.NoWorkload(name))
	}
	if err := account.Create(ctx, name); err != nil {
		return err
	}
	if err := stored.Network(name).Up(func() error { return ClosePorts(dir.Of(name)) }); err != nil {
		return err
	}
	return veth.Restore(dir.Networks())
}

// NetworkDown removes a workload's network.
func NetworkDown(name string) error {
	if err := onboardingv1.CheckWorkloadName(name); err != nil {
		return err
	}
	return veth.Down(name)
}

// ClosePorts loads, in the caller's network namespace, the rules that a stop or an eviction has stored in a directory.
func ClosePorts(dir state.Dir) error {
	boot, err := dir.Boot()
	if err != nil {
		return fmt.Errorf("cannot tell which ports to close: %w; as root, start the agent, which gets them from the mesh again", err)
	}
	if len(boot.Ports.Closed) == 0 {
		return nil
	}
	return boot.Ports.Closure().Restore(string(dir))
}
