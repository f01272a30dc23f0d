package main

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/authority"
	"mesh.internal/onboarding/plane/enroll/token"
	"mesh.internal/onboarding/terminal"
)

// A token that goes beyond either of these draws a warning.
const longTTL, manyUses = 365 * day, 10_000

// tokenFlags are the terms of a new token.
type tokenFlags struct {
	token.Terms
	ranges []string
}

func (t *tokenFlags) addTo(cmd *cobra.Command, cluster *clusterFlags) {
	cluster.addNamespace(cmd)
	cmd.ValidArgsFunction = onlyFirst(cluster.completeNames(groupNames))
	durationFlag(cmd, &t.TTL, "ttl", time.Hour, "time for which the token can enroll hosts, such as 15m or 30d")
	cmd.Flags().Int32Var(&t.Uses, "uses", 1, "`number` of hosts that can join with it")
	cmd.Flags().BoolVar(&t.Ephemeral, "ephemeral", false, "forget each host soon after it goes, as suits an autoscaling group")
	cmd.Flags().StringSliceVar(&t.ranges, "allow-range", nil, "`CIDR` from which a host must connect, as the plane sees it")
}

// invitation is all that it takes to write a token or user data for a group.
type invitation struct {
	cluster client.Client
	plane   authority.Advertisement
	terms   token.Terms
}

// invite checks the arguments, and then that the group exists.
func invite(cmd *cobra.Command, flags *clusterFlags, wanted tokenFlags, groupName string) (i invitation, err error) {
	i.terms = wanted.Terms
	if i.terms.Group, err = flags.parseName(groupName, "GROUP", flags.scope()); err != nil {
		return i, err
	}
	for _, text := range wanted.ranges {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return i, terminal.Usagef("--allow-range is %q; give a CIDR such as 10.0.0.0/8", text)
		}
		i.terms.Ranges = append(i.terms.Ranges, prefix)
	}
	all, err := flags.fleet()
	if err != nil {
		return i, err
	}
	i.cluster = all.Cluster
	if i.plane, err = all.PlaneFor(cmd.Context(), i.terms.Group); err == nil && (i.terms.TTL > longTTL || i.terms.Uses > manyUses) {
		terminal.NewScreen(cmd.ErrOrStderr()).Line("Warning: ", fmt.Sprintf("whoever gets this token can join %d host(s) to the mesh for %d day(s). "+
			"Prefer a cloud identity, a shorter --ttl or fewer --uses, and narrow it with --allow-range.", i.terms.Uses, (i.terms.TTL+day-1)/day))
	}
	return i, err
}
