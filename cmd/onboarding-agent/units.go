package main

import (
	"context"
	"strings"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/spf13/cobra"

	"mesh.internal/onboarding/agent"
	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/relay"
	"mesh.internal/onboarding/sidecar/runner"
)

// unitCommands are hidden, since only the package's units run them. Each takes the name of a workload, which is empty for a whole host.
func unitCommands() (commands []*cobra.Command) {
	const dir = state.Dir(state.DefaultDir)
	for name, run := range map[string]func(ctx context.Context, workload string) error{
		"exec-sidecar": func(_ context.Context, workload string) error { return runner.Unit{Workload: workload}.ExecSidecar() },
		"add-sidecar":  func(_ context.Context, workload string) error { return runner.Unit{Workload: workload}.AddSidecar() },
		runner.HoldCommand: func(ctx context.Context, workload string) error {
			return runner.Unit{Workload: workload}.HoldSidecars(ctx)
		},
		"network-up":   func(ctx context.Context, workload string) error { return agent.NetworkUp(ctx, dir, workload) },
		"network-down": func(_ context.Context, workload string) error { return agent.NetworkDown(workload) },
		"relay": func(ctx context.Context, workload string) error {
			return relay.Dir(dir.Of(workload)).Serve(ctx, activation.Files(true))
		},
	} {
		commands = append(commands, &cobra.Command{Use: name, Hidden: true, Args: cobra.MaximumNArgs(1), RunE: func(cmd *cobra.Command, args []string) error {
			workload := strings.Join(args, "")
			if err := onboardingv1.CheckWorkloadName(workload); workload != "" && err != nil {
				return err
			}
			return run(cmd.Context(), workload)
		}})
	}
	return commands
}
