package main

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/plane/enroll/token"
	"mesh.internal/onboarding/plane/install"
)

func newCloudInitCommand(flags *clusterFlags) *cobra.Command {
	var wanted tokenFlags
	cmd := &cobra.Command{
		Use:     "cloud-init [NAMESPACE/]GROUP",
		Short:   "Print user data that takes a new VM into a group",
		Example: "  onboarding-plane cloud-init shop/ledger > user-data\n  onboarding-plane cloud-init shop/ledger --token --uses 20 > user-data",
		Args:    oneArgument,
	}
	byToken := cmd.Flags().Bool("token", false, "join by a new token, and not by cloud identity")
	wanted.addTo(cmd, flags)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !*byToken && slices.ContainsFunc([]string{"ttl", "uses", "allow-range"}, cmd.Flags().Changed) {
			return exitError{code: 2, err: errors.New("--ttl, --uses and --allow-range describe a token; add --token")}
		}
		i, err := invite(cmd, flags, wanted, args[0])
		if err != nil {
			return err
		}
		host := install.Host{Endpoint: i.plane.Endpoint, TrustBundle: i.plane.TrustBundle, Namespace: i.terms.Group.Namespace, Group: i.terms.Group.Name}
		if *byToken {
			if _, host.Token, err = token.Create(cmd.Context(), i.cluster, i.plane, i.terms); err != nil {
				return err
			}
		}
		text, err := install.UserData(host)
		if err == nil {
			_, err = cmd.OutOrStdout().Write(text)
		}
		return err
	}
	return cmd
}
