package main

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/agent"
	"mesh.internal/onboarding/agent/updater"
	"mesh.internal/onboarding/sidecar/systemd"
)

// newUpdaterCommand is hidden, since only onboarding-updater.service runs it.
func newUpdaterCommand() *cobra.Command {
	return &cobra.Command{
		Use: "updater", Hidden: true, Args: cobra.NoArgs,
		RunE: withOptions(func(cmd *cobra.Command, options agent.Options) error {
			// The unit is what keeps two updaters from running at once.
			if !systemd.InUnit(os.Getpid(), systemd.UpdaterUnit) {
				return errors.New("only " + systemd.UpdaterUnit + " runs the updater; to update the agent, apply an AgentRollout or install a package")
			}
			u := updater.Updater{
				System: "/", State: options.Dir, Program: "/proc/self/exe", Machine: updater.Host{Agent: options.Client()}, Log: options.Log,
				Allowed: func() (string, error) { return agent.Load(options).AllowsUpdates() },
			}
			if err := u.Run(cmd.Context()); !errors.Is(err, context.Canceled) {
				return err
			}
			return nil
		}),
	}
}
