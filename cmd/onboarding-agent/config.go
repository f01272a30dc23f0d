package main

import (
	"errors"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/agent"
	"mesh.internal/onboarding/agent/config"
)

func newConfigCommand() *cobra.Command {
	show := &cobra.Command{
		Use: "show", Short: "Print the effective configuration", Example: "  onboarding-agent config show --json", Args: cobra.NoArgs,
		Long: "Print the configuration that a daemon with these flags would use, with defaults filled in and secrets hidden.",
	}
	asJSON := jsonFlag(show)
	show.RunE = withOptions(func(cmd *cobra.Command, options agent.Options) error {
		settings, err := config.Load(options.Sources)
		if errors.Is(err, config.ErrUnconfigured) {
			if identity, _ := options.Dir.Identity(); identity.Enrolment != nil {
				err = settings.Onboarding.Resume(identity.Enrolment.Endpoint, identity.Enrolment.Group)
			}
		}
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
	cmd := &cobra.Command{
		Use: "config", Short: "Work with the configuration", Example: show.Example, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(show)
	return cmd
}
