package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/plane/authority"
	"mesh.internal/onboarding/plane/fleet"
)

func newCACommand(flags *clusterFlags) *cobra.Command {
	return newGroupCommand("ca", "Replace the plane's own CA", newCARotateCommand(flags), newCARetireCommand(flags))
}

func newCARotateCommand(flags *clusterFlags) *cobra.Command {
	return &cobra.Command{
		Use:     "rotate",
		Short:   "Make a new CA, which the old one vouches for",
		Example: "  onboarding-plane ca rotate",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cluster, err := flags.client()
			if err != nil {
				return err
			}
			if err := authority.Rotate(cmd.Context(), cluster, flags.planeNamespace); err != nil {
				return err
			}
			roots, err := authority.Roots(cmd.Context(), cluster, flags.planeNamespace)
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "The new root is %s. Once `hosts --roots` shows it on every host, run `ca retire`.\n", short(roots[0]))
			}
			return err
		},
	}
}

func newCARetireCommand(flags *clusterFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "retire",
		Short:   "Drop the earlier CAs",
		Long:    "Drop the earlier CAs. Hosts, tokens and user data that know only those stop working.",
		Example: "  onboarding-plane ca retire",
		Args:    cobra.NoArgs,
	}
	force := cmd.Flags().Bool("force", false, "even if a host is not known to hold the new root")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		all, err := flags.fleet()
		if err != nil {
			return err
		}
		roots, err := authority.Roots(cmd.Context(), all.Cluster, flags.planeNamespace)
		if err != nil {
			return err
		}
		hosts, err := all.Hosts(cmd.Context(), fleet.Filter{})
		if err != nil {
			return err
		}
		behind := slices.DeleteFunc(hosts, func(h fleet.Host) bool { return h.State == fleet.Evicted || slices.Contains(h.PlaneRoots, roots[0]) })
		if len(behind) > 0 && len(roots) > 1 && !*force {
			return fmt.Errorf("%d host(s), such as %s/%s, are not known to hold the new root and could be locked out; wait for them, forget them, or pass --force",
				len(behind), behind[0].Namespace, behind[0].Name)
		}
		if err := authority.Retire(cmd.Context(), all.Cluster, flags.planeNamespace); err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Only root %s is left. Tokens and user data from before `ca rotate` can enrol no more hosts.\n", short(roots[0]))
		return nil
	}
	return cmd
}
