package main

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/agent"
	"mesh.internal/onboarding/sidecar/netns"
	"mesh.internal/onboarding/sidecar/veth"
)

// newClosePortsCommand is for onboarding-ports.service, which runs before any application.
func newClosePortsCommand() *cobra.Command {
	return &cobra.Command{
		Use: "close-ports", Short: "Close the ports that must not take plaintext, until the sidecar runs", Args: cobra.NoArgs,
		Long: "Load the firewall rules that a stop or an eviction left, as a boot must before any application starts. " +
			"It changes nothing while the agent's rules are in force. `leave` opens the ports.",
		Example: "  sudo onboarding-agent close-ports",
		RunE: withOptions(func(_ *cobra.Command, options agent.Options) error {
			return errors.Join(agent.ClosePorts(options.Dir), veth.Restore(slices.DeleteFunc(options.Dir.Networks(), func(w veth.Workload) bool { return !netns.Of(w.Name).Exists() })))
		}),
	}
}
