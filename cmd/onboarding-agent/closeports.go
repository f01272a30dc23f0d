package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/agent"
)

// newClosePortsCommand is for onboarding-ports.service, which runs before any application.
func newClosePortsCommand() *cobra.Command {
	return &cobra.Command{
		Use: "close-ports", Short: "Close the ports that must not take plaintext, until the sidecar runs", Args: cobra.NoArgs,
		Long: "Load the firewall rules that a stop or an eviction left, as a boot must before any application starts. " +
			"It changes nothing while the agent's rules are in force. `leave` opens the ports.",
		Example: "  sudo onboarding-agent close-ports",
		RunE: withOptions(func(_ *cobra.Command, options agent.Options) error {
			boot, err := options.Dir.Boot()
			if err != nil {
				return fmt.Errorf("cannot tell which ports to close: %w; as root, start the agent, which gets them from the mesh again", err)
			}
			if len(boot.Ports.Closed) == 0 {
				return nil
			}
			return boot.Ports.Closure().Restore(string(options.Dir))
		}),
	}
}
