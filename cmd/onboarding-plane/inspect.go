package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/spf13/cobra"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/fleet"
	"mesh.internal/onboarding/terminal"
)

// newInspectCommand gives a command the flags and the completion of those that look inside one host.
func newInspectCommand(flags *clusterFlags, cmd *cobra.Command) *cobra.Command {
	flags.addNamespaces(cmd)
	flags.addPlaneAddress(cmd)
	cmd.ValidArgsFunction = onlyFirst(flags.completeNames(hostNames))
	return cmd
}

// printInspection prints a host's answer, which cannot steer the terminal.
func printInspection(cmd *cobra.Command, flags *clusterFlags, name string, inspection onboarding.Inspection) error {
	all, host, err := findHost(cmd, flags, name, flags.scope())
	if err != nil {
		return err
	}
	out := terminal.Escaping(cmd.OutOrStdout())
	err = all.Inspect(cmd.Context(), host, inspection, out)
	if inspection.Follow && cmd.Context().Err() != nil {
		// Ctrl-C is how it ends.
		err = nil
	}
	return errors.Join(err, out.Close())
}

func newLogsCommand(flags *clusterFlags) *cobra.Command {
	cmd := newInspectCommand(flags, &cobra.Command{
		Use: "logs [NAMESPACE/]HOST", Short: "Print the log of a host's agent, or of its sidecar", Args: oneArgument,
		Example: "  onboarding-plane logs shop/ledger-token-vm1-4f9a2c --since 1h\n  onboarding-plane logs shop/ledger-token-vm1-4f9a2c --sidecar -f",
	})
	var since time.Duration
	sidecar, follow := cmd.Flags().Bool("sidecar", false, "the log of pilot-agent and Envoy"),
		cmd.Flags().BoolP("follow", "f", false, "wait for more, for up to an hour")
	tail := cmd.Flags().Int32("tail", -1, fmt.Sprintf("only the last `number` of lines; -1 is up to %d", onboardingv1.MaxLogLines))
	durationFlag(cmd, &since, "since", 0, "only the lines of this last `time`, such as 10m")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *tail < -1 || *tail > onboardingv1.MaxLogLines || since < 0 {
			return terminal.Usagef("--tail takes -1 to %d, and --since no negative time", onboardingv1.MaxLogLines)
		}
		inspection := onboarding.Inspection{Operation: onboarding.OperationAgentLogs,
			Follow: *follow, SinceSeconds: int32(min(math.Ceil(since.Seconds()), math.MaxInt32))}
		if *sidecar {
			inspection.Operation = onboarding.OperationSidecarLogs
		}
		if *tail >= 0 {
			inspection.Tail = tail
		}
		return printInspection(cmd, flags, args[0], inspection)
	}
	return cmd
}

func newProxyConfigCommand(flags *clusterFlags) *cobra.Command {
	cmd := newInspectCommand(flags, &cobra.Command{
		Use: "proxy-config [NAMESPACE/]HOST [config|clusters|stats|log]", Aliases: []string{"pc"},
		Short: "Print the configuration of a host's Envoy", Args: cobra.RangeArgs(1, 2),
		Long: "Print the config dump of a host's Envoy, its clusters with their endpoints, its statistics, or its log levels. istioctl reads the first two.",
		Example: "  onboarding-plane proxy-config HOST | istioctl proxy-config listener --file -\n" +
			"  onboarding-plane proxy-config HOST clusters | istioctl proxy-config endpoint --file -\n  onboarding-plane proxy-config HOST log --level rbac:debug",
	})
	level := cmd.Flags().String("level", "", "with log: set this `level`, or LOGGER:LEVEL,..., until the sidecar is replaced")
	completeHost := cmd.ValidArgsFunction
	cmd.ValidArgsFunction = func(cmd *cobra.Command, given []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(given) == 1 {
			return completeWords("config", "clusters", "stats", "log")(cmd, given, typed)
		}
		return completeHost(cmd, given, typed)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		what := append(args, "config")[1]
		operation, known := map[string]onboarding.Operation{
			"config": onboarding.OperationConfigDump, "clusters": onboarding.OperationClusters,
			"stats": onboarding.OperationStats, "log": onboarding.OperationLogLevel,
		}[what]
		switch {
		case !known:
			return terminal.Usagef("%.40q is not config, clusters, stats or log; the host's name comes first", what)
		case *level != "" && operation != onboarding.OperationLogLevel:
			return terminal.Usagef("--level goes with log, as in `onboarding-plane proxy-config HOST log --level debug`")
		case *level != "" && !onboardingv1.IsLogLevel(*level):
			return terminal.Usagef("--level is %.60q; use trace, debug, info, warning, error, critical or off, or up to 16 of LOGGER:LEVEL with commas", *level)
		}
		return printInspection(cmd, flags, args[0], onboarding.Inspection{Operation: operation, Level: *level})
	}
	return cmd
}

func newDoctorCommand(flags *clusterFlags) *cobra.Command {
	cmd := newInspectCommand(flags, &cobra.Command{
		Use: "doctor [NAMESPACE/]HOST", Short: "Have a host name its first broken step, and the remedy", Args: oneArgument,
		Long:    "Run `onboarding-agent doctor` on a host. It changes nothing, and exits with 1 unless the host serves and no step is broken.",
		Example: "  onboarding-plane doctor shop/ledger-token-vm1-4f9a2c --bundle support.tar.gz",
	})
	format, bundle := outputFlags(cmd), cmd.Flags().String("bundle", "", "also write the host's support bundle to this new `file`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		all, host, err := findHost(cmd, flags, args[0], flags.scope())
		if err != nil {
			return err
		}
		report, err := all.Diagnose(cmd.Context(), host)
		switch {
		case err != nil:
		case format.isData():
			out := terminal.Escaping(cmd.OutOrStdout())
			err = errors.Join(printData(format, out, report), out.Close())
		default:
			terminal.NewScreen(cmd.OutOrStdout()).Diagnosis(report)
		}
		if err == nil && *bundle != "" {
			err = saveBundle(cmd, all, host, *bundle)
		}
		if err == nil && !report.Healthy {
			return exitError{code: 1}
		}
		return err
	}
	return cmd
}

func saveBundle(cmd *cobra.Command, all fleet.Fleet, host fleet.Host, path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fmt.Errorf("cannot write the bundle; name a new file in a writable directory: %w", err)
	}
	if err := errors.Join(all.Inspect(cmd.Context(), host, onboarding.Inspection{Operation: onboarding.OperationBundle}, file), file.Close()); err != nil {
		return errors.Join(fmt.Errorf("cannot get the bundle: %w", err), os.Remove(path))
	}
	cmd.PrintErrln("Wrote", path)
	return nil
}
