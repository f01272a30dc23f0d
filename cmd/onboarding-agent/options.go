package main

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/viper"

	"mesh.internal/onboarding/agent"
	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/systemd"
	"mesh.internal/onboarding/terminal"
)

// addHostFlags adds the flags that every command accepts.
func addHostFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.String("state-dir", state.DefaultDir, "`directory` of the host's key, boot config and sidecars")
	flags.String("onboarding-config", config.DefaultOnboardingFile, "OnboardingConfiguration `file`")
	flags.String("agent-config", config.DefaultAgentFile, "AgentConfiguration `file`")
	flags.String("join-token-file", config.DefaultJoinTokenFile, "`file` that holds a join token")
	flags.String("root-certs-file", config.DefaultRootCertsFile, "PEM `file` of the roots by which to verify the plane")
	flags.String("workloads-dir", config.DefaultWorkloadsDir, "`path` of the directory of WorkloadConfiguration files, on a host that has several workloads")
}

// aboutWorkload lets a command be about one of a host's several workloads.
func aboutWorkload(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().String("workload", "", "only the workload of this `name`, on a host that has several")
	return cmd
}

// aboutUnit is aboutWorkload for the commands that onboarding-app@.service runs, which know only the application's unit.
func aboutUnit(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().String("unit", "", "only the workload that has this `unit`, if the host has several")
	return aboutWorkload(cmd)
}

// workloadOf reads --workload and --unit. No variable stands in for them, which would quietly narrow a command.
func workloadOf(cmd *cobra.Command, dir state.Dir) (string, error) {
	name, _ := cmd.Flags().GetString("workload")
	if cmd.Flags().Changed("workload") {
		if err := onboardingv1.CheckWorkloadName(name); err != nil {
			return "", terminal.Usagef("--workload: %v", err)
		}
		return name, nil
	}
	unit, _ := cmd.Flags().GetString("unit")
	names, _ := dir.WorkloadNames()
	if unit == "" || len(names) == 0 {
		return "", nil
	}
	for _, name := range names {
		if stored, err := dir.Workload(name); errors.Is(err, fs.ErrPermission) {
			return "", errors.New("--unit needs root; run it again with sudo, or give --workload")
		} else if stored != nil && slices.Contains(stored.Settings.Units, config.ServiceUnit(unit)) {
			return name, nil
		}
	}
	return "", fmt.Errorf("no workload has the unit %.200q; `onboarding-agent status` lists each one's", unit)
}

// optionsOf reads a command's flags. ONBOARDING_AGENT_STATE_DIR stands in for --state-dir, and so on.
func optionsOf(cmd *cobra.Command) (agent.Options, error) {
	v := viper.New()
	v.SetEnvPrefix("ONBOARDING_AGENT")
	v.SetEnvKeyReplacer(strings.NewReplacer("-", "_"))
	v.AutomaticEnv()
	v.SetDefault("runner", "auto")
	v.SetDefault("log-level", "info")
	if err := errors.Join(v.BindPFlags(cmd.Flags()), v.BindEnv("onboarding-text", config.EnvOnboarding), v.BindEnv("agent-text", config.EnvAgent),
		v.BindEnv("token-text", config.EnvJoinToken), v.BindEnv("roots-text", config.EnvRootCerts)); err != nil {
		return agent.Options{}, err
	}
	dir, err := filepath.Abs(v.GetString("state-dir"))
	if err != nil || v.GetString("state-dir") == "" {
		return agent.Options{}, terminal.Usagef("--state-dir does not name a directory; see --help")
	}
	options := agent.Options{Version: version, Dir: state.Dir(dir), MetricsListen: v.GetString("metrics-listen"), Sources: config.Sources{
		OnboardingFile: v.GetString("onboarding-config"), OnboardingText: v.GetString("onboarding-text"),
		AgentFile: v.GetString("agent-config"), AgentText: v.GetString("agent-text"),
		JoinTokenFile: v.GetString("join-token-file"), JoinTokenText: v.GetString("token-text"),
		RootCertsFile: v.GetString("root-certs-file"), RootCertsText: v.GetString("roots-text"), WorkloadsDir: v.GetString("workloads-dir"),
	}}
	if options.Workload, err = workloadOf(cmd, options.Dir); err != nil {
		return options, err
	}
	if text := v.GetString("address"); text != "" {
		address, err := netip.ParseAddr(text)
		if err != nil || address.Zone() != "" || address.IsUnspecified() {
			return options, terminal.Usagef("--address is %q, which is not a host's IP address; see --help", text)
		}
		options.Address = address.Unmap()
	}
	switch runner := v.GetString("runner"); runner {
	case "auto":
		options.Systemd = systemd.InAgentUnit()
	case "systemd", "child":
		options.Systemd = runner == "systemd"
	default:
		return options, terminal.Usagef("--runner is %q, not auto, systemd or child; see --help", runner)
	}
	var level slog.Level
	if level.UnmarshalText([]byte(v.GetString("log-level"))) != nil {
		return options, terminal.Usagef("--log-level is %q, not debug, info, warn or error; see --help", v.GetString("log-level"))
	}
	options.Log = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	return options, nil
}

// withOptions adapts a command that takes no arguments.
func withOptions(run func(*cobra.Command, agent.Options) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		options, err := optionsOf(cmd)
		if err != nil {
			return err
		}
		return run(cmd, options)
	}
}
