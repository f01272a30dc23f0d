package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/agent"
	"mesh.internal/onboarding/agent/doctor"
	"mesh.internal/onboarding/terminal"
)

// installedDocs is where the package puts the pages that the commands point to.
const installedDocs = "/usr/share/onboarding-agent/"

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "doctor", Short: "Name the first broken step, and its remedy",
		Example: "  sudo onboarding-agent doctor --bundle support.tar.gz", Args: cobra.NoArgs,
		Long: "Check each step between this host and the mesh, and name the first broken one. It changes nothing, and works with the daemon down.",
	}
	asJSON, bundle := jsonFlag(cmd), cmd.Flags().String("bundle", "", "also write a support bundle, which holds no secret, to this new `file`")
	cmd.RunE = withOptions(func(cmd *cobra.Command, options agent.Options) error {
		report := doctor.Examine(cmd.Context(), options)
		if !*asJSON {
			shown := report.Shared()
			if shown.Docs != "" {
				shown.Docs = installedDocs + shown.Docs
			}
			terminal.NewScreen(cmd.OutOrStdout()).Diagnosis(shown)
		} else if err := terminal.PrintJSON(cmd.OutOrStdout(), report); err != nil {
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
