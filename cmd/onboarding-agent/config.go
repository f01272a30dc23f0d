package main

import (
	"cmp"
	"fmt"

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
		// Anyone may check a configuration, but only root can read the identity.
		identity, _ := options.Dir.Identity()
		settings, err := identity.Config(options.Sources)
		if declared, listErr := config.LoadWorkloads(options.Sources); len(declared) > 0 || listErr != nil {
			settings, err = severalWorkloads(options, declared)
			err = cmp.Or(listErr, err)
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
	cmd := &cobra.Command{Use: "config", Short: "Work with the configuration", Example: show.Example}
	cmd.AddCommand(show)
	return cmd
}

// severalWorkloads fails for what would keep a daemon from using any one's file, so that a reload of the unit fails too.
func severalWorkloads(options agent.Options, declared []config.Declared) (config.Config, error) {
	settings, err := config.LoadShared(options.Sources)
	setup := agent.Load(options)
	settings.Workloads = map[string]config.WorkloadConfig{}
	for _, d := range declared {
		settings.Workloads[d.Name] = d.Settings
		if d.Err == nil && err == nil {
			d.Err = setup.CheckDeclared(options.Sources, d)
		}
		if d.Err != nil && err == nil {
			err = fmt.Errorf("workload %.40s: %w", d.Name, d.Err)
		}
	}
	return settings, err
}
