package main

import (
	"github.com/spf13/cobra"

	"mesh.internal/onboarding/agent"
)

func newConfigCommand() *cobra.Command {
	show := &cobra.Command{
		Use: "show", Short: "Print the effective configuration", Example: "  onboarding-agent config show --json", Args: cobra.NoArgs,
		Long: "Print the configuration that a daemon with these flags would use, with defaults filled in and secrets hidden.",
	}
	asJSON := jsonFlag(show)
	show.RunE = withOptions(func(cmd *cobra.Command, options agent.Options) error {
		// Anyone may check a configuration, but only root can read the identity.
		identity, _ := options.Dir.Identity()
		settings, err := identity.Config(options.Sources)
		if err != nil {
			return err
		}
		encode := settings.YAML
		if *asJSON {
			encode = settings.JSON
		}
		text, err := encode()
		if err == nil {
			_, err = cmd.OutOrStdout().Write(text)
		}
		return err
	})
	cmd := &cobra.Command{Use: "config", Short: "Work with the configuration", Example: show.Example}
	cmd.AddCommand(show)
	return cmd
}
