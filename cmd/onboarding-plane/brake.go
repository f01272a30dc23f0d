package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/fleet"
)

func newBrakeCommand(flags *clusterFlags) *cobra.Command {
	release := &cobra.Command{
		Use:               "release [NAMESPACE/]GROUP",
		Short:             "Let the plane withdraw the hosts that the brake holds",
		Long:              "Let the plane withdraw the hosts of a group that are now silent or out of policy. The brake still applies to the others.",
		Example:           "  onboarding-plane brake release shop/ledger",
		Args:              oneArgument,
		ValidArgsFunction: onlyFirst(flags.completeNames(groupNames)),
	}
	flags.addNamespace(release)
	release.RunE = func(cmd *cobra.Command, args []string) error {
		group, err := flags.parseName(args[0], "GROUP", flags.scope())
		if err != nil {
			return err
		}
		all, err := flags.fleet()
		if err != nil {
			return err
		}
		hosts, err := all.Select(cmd.Context(), fleet.Selection{Filter: fleet.Filter{Namespace: group.Namespace, Group: group.Name}})
		if err != nil {
			return err
		} else if len(hosts) == 0 {
			return fmt.Errorf("group %s has no enrolled host; see `onboarding-plane hosts`", group)
		}
		var failures []error
		released := 0
		err = all.Act(cmd.Context(), hosts, onboarding.Action{Verb: onboarding.VerbReleaseBrake}, func(host fleet.Host, result onboarding.Result) {
			if result.Error != "" {
				failures = append(failures, failureOn(host, result.Error))
			} else if result.Outcome != "" {
				released++
			}
		})
		if err == nil {
			fmt.Fprintf(cmd.OutOrStdout(), "Released %d host(s) of %s. Each goes once its own timer has run out.\n", released, group)
		}
		return errors.Join(append(failures, err)...)
	}
	return newGroupCommand("brake", "Release the brake that keeps a silent group in rotation", release)
}
