package main

import (
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/agent"
	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/inspect"
)

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "run",
		Short:   "Run the daemon",
		Long:    "Run the daemon. SIGHUP reloads the configuration. SIGTERM withdraws the host, drains the sidecar and exits.",
		Example: "  onboarding-agent run --join-token-file token --state-dir state",
		Args:    cobra.NoArgs,
		RunE: withOptions(func(cmd *cobra.Command, options agent.Options) error {
			// No child needs it.
			_ = os.Unsetenv(config.EnvJoinToken)
			slog.SetDefault(options.Log)
			reloads := make(chan os.Signal, 1)
			signal.Notify(reloads, syscall.SIGHUP)
			options.Inspect = inspect.Host{Options: options}.Of
			return agent.Run(cmd.Context(), options, reloads)
		}),
	}
	flags := cmd.Flags()
	flags.String("address", "", "`IP` address to register, in place of the one that the agent finds")
	flags.String("runner", "auto", "how to run the sidecar: `auto`, systemd or child")
	flags.String("metrics-listen", "", "`address` for /metrics, /healthz and /readyz; off by default")
	flags.String("log-level", "info", "`level`: debug, info, warn or error")
	return cmd
}
