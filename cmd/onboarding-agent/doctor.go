package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/agent"
	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/doctor"
)

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "doctor", Short: "Name the first broken step, and its remedy", Example: "  sudo onboarding-agent doctor --bundle support.tar.gz", Args: cobra.NoArgs,
		Long: "Check each step between this host and the mesh, and name the first broken one. It changes nothing, and works with the daemon down.",
	}
	asJSON, bundle := jsonFlag(cmd), cmd.Flags().String("bundle", "", "also write a support bundle, which holds no secret, to this new `file`")
	cmd.RunE = withOptions(func(cmd *cobra.Command, options agent.Options) error {
		report := doctor.Examine(cmd.Context(), options)
		if !*asJSON {
			printReport(newScreen(cmd.OutOrStdout()), report)
		} else if err := printJSON(cmd.OutOrStdout(), report); err != nil {
			return err
		}
		if *bundle != "" {
			file, err := os.OpenFile(*bundle, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
			if err == nil {
				err = errors.Join(report.WriteBundle(cmd.Context(), file), file.Close())
			}
			if err != nil {
				return fmt.Errorf("cannot write the bundle; name a new file in a writable directory: %w", err)
			}
			cmd.PrintErrln("Wrote", *bundle)
		}
		if !report.Healthy {
			return errVerdict
		}
		return nil
	})
	return cmd
}

func printResult(s screen, result check.Result) {
	marks := map[check.State]string{check.OK: "ok", check.Waiting: "wait", check.Broken: "FAIL", check.Skipped: "-"}
	s.line(fmt.Sprintf("%-5s%-16s", marks[result.State], result.Name), result.Message)
}

func printReport(s screen, report doctor.Report) {
	for _, result := range report.Checks {
		printResult(s, result)
	}
	if len(report.Paths)+len(report.Warnings) > 0 {
		s.gap()
	}
	for _, path := range report.Paths {
		s.field("Path", path)
	}
	for _, warning := range report.Warnings {
		s.field("Warning", warning)
	}
	if s.gap(); report.Healthy {
		s.line("The host is serving.", "")
		return
	}
	s.field("Cause", report.Verdict)
	s.field("Fix", report.Fix)
	s.field("Docs", report.Docs)
}
