package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/authority"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/enroll/token"
	"mesh.internal/onboarding/plane/fleet"
)

func newCACommand(flags *clusterFlags) *cobra.Command {
	return newGroupCommand("ca", "Replace the plane's own CA", newCARotateCommand(flags), newCARetireCommand(flags), newCACreateCommand(flags))
}

func newCACreateCommand(flags *clusterFlags) *cobra.Command {
	return &cobra.Command{
		Use:     "create",
		Short:   "Make a new CA in place of one that is lost",
		Long:    "Make a new CA in place of one that is lost. No enrolled host trusts it, so restore the old one from a backup if you can.",
		Example: "  onboarding-plane ca create",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cluster, err := flags.client()
			if err != nil {
				return err
			}
			if err := authority.Create(cmd.Context(), cluster, flags.planeNamespace); apierrors.IsAlreadyExists(err) {
				return errors.New("the plane has a CA; to replace it, run `onboarding-plane ca rotate`")
			} else if err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), "The plane has a new CA. Give each enrolled host a new token, or the new root.")
			return nil
		},
	}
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
	force := cmd.Flags().Bool("force", false, "even if a host or a usable token is not known to hold the new root")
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
			return fmt.Errorf("%d host(s), such as %s/%s, are not known to hold the new root and could be locked out; wait for them, "+
				"forget those that are gone with `onboarding-plane forget --state absent --older-than TIME`, or pass --force",
				len(behind), behind[0].Namespace, behind[0].Name)
		}
		if len(roots) > 1 && !*force {
			if err := checkTokensSurvive(cmd.Context(), all.Cluster, flags.planeNamespace); err != nil {
				return err
			}
		}
		if err := authority.Retire(cmd.Context(), all.Cluster, flags.planeNamespace); err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Only root %s is left. Tokens and user data from before `ca rotate` can enroll no more hosts.\n", short(roots[0]))
		return nil
	}
	return cmd
}

// checkTokensSurvive fails if a token that is usable now knows only the roots that are about to go.
func checkTokensSurvive(ctx context.Context, cluster client.Reader, namespace string) error {
	left, err := authority.Signer(ctx, cluster, namespace)
	if err != nil {
		return err
	}
	plane, err := authority.ReadAdvertisement(ctx, cluster, namespace)
	if err != nil {
		return err
	}
	var tokens onboarding.JoinTokenList
	if err := cluster.List(ctx, &tokens); err != nil {
		return fmt.Errorf("cannot list the tokens, which may need the old root; pass --force to go on without: %w", err)
	}
	now := time.Now()
	doomed := slices.DeleteFunc(tokens.Items, func(record onboarding.JoinToken) bool {
		return token.StateUnder(&record, plane.Roots(), now) != token.Usable || token.StateUnder(&record, left, now) == token.Usable
	})
	if len(doomed) > 0 {
		return fmt.Errorf("%d usable token(s), such as %s, know only the old root and would stop working; "+
			"replace them and run `onboarding-plane token revoke`, or pass --force", len(doomed), client.ObjectKeyFromObject(&doomed[0]))
	}
	return nil
}
