package main

import (
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/plane/crd/externalworkload"
	controller "mesh.internal/onboarding/plane/externalworkload"
	"mesh.internal/onboarding/terminal"
)

func newReportCommand(flags *clusterFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "report [NAMESPACE/]NAME", Short: "Print the report of an ExternalWorkload",
		Example: "  onboarding-plane report shop/ledger", Args: oneArgument}
	flags.addNamespace(cmd)
	format, istio := outputFlags(cmd), cmd.Flags().String("istio-namespace", "istio-system", "`namespace` of the policies that apply to the whole mesh")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name, err := flags.parseName(args[0], "NAME", flags.scope())
		if err != nil {
			return err
		}
		cluster, err := flags.client()
		if err != nil {
			return err
		}
		report, err := controller.ReportOn(cmd.Context(), cluster, name, *istio)
		if err != nil {
			return err
		}
		if format.isData() {
			err = printData(format, cmd.OutOrStdout(), report)
		} else {
			printReport(cmd.OutOrStdout(), report)
		}
		for _, verdict := range report.Workspaces {
			if err == nil && verdict.State != externalworkload.StateAccepted && verdict.State != externalworkload.StateWarning {
				return exitError{code: 1}
			}
		}
		return err
	}
	return cmd
}

func printReport(out io.Writer, report controller.Report) {
	fmt.Fprintf(out, "ownerWorkspace: %s\nworkspaces:\n", terminal.Escape(report.OwnerWorkspace))
	for _, name := range slices.Sorted(maps.Keys(report.Workspaces)) {
		verdict := report.Workspaces[name]
		fmt.Fprintf(out, "  %s: %s\n", terminal.Escape(name), verdict.State)
		if verdict.Message != "" {
			fmt.Fprintln(out, "   ", terminal.Escape(verdict.Message))
		}
	}
	fmt.Fprintln(out, "appliedDestinationPolicies:")
	for _, kind := range slices.Sorted(maps.Keys(report.AppliedDestinationPolicies)) {
		fmt.Fprintf(out, "  %s:\n", kind)
		for _, policy := range report.AppliedDestinationPolicies[kind].Policies {
			fmt.Fprintf(out, "    %s/%s\n", policy.Namespace, policy.Name)
		}
	}
}
