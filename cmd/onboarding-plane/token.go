package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/plane/authority"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/enroll/token"
	"mesh.internal/onboarding/terminal"
)

func newTokenCommand(cluster *clusterFlags) *cobra.Command {
	return newGroupCommand("token", "Make, list and revoke join tokens",
		newTokenCreateCommand(cluster), newTokenListCommand(cluster), newTokenRevokeCommand(cluster))
}

// listedToken is an item of `token list --json`.
type listedToken struct {
	Namespace     string      `json:"namespace"`
	ID            string      `json:"id"`
	Group         string      `json:"group"`
	State         token.State `json:"state"`
	Used          int32       `json:"used"`
	Uses          int32       `json:"uses"`
	ExpiresAt     time.Time   `json:"expiresAt"`
	AllowedRanges []string    `json:"allowedRanges"`
	Ephemeral     bool        `json:"ephemeral"`
	// SecretName and Problem are those of a declared token.
	SecretName string `json:"secretName,omitempty"`
	Problem    string `json:"problem,omitempty"`
}

func listToken(record *onboarding.JoinToken, state token.State) listedToken {
	return listedToken{
		Namespace: record.Namespace, ID: record.Name, Group: record.Spec.Group, State: state, Ephemeral: record.Spec.Ephemeral,
		Used: record.Status.Used, Uses: record.Spec.Uses, ExpiresAt: record.Spec.ExpiresAt.UTC().Truncate(time.Second),
		AllowedRanges: append([]string{}, record.Spec.AllowedRanges...),
		SecretName:    record.Spec.SecretName, Problem: record.Status.Problem,
	}
}

func newTokenListCommand(flags *clusterFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List join tokens, without their secrets", Example: "  onboarding-plane token list -n shop", Args: cobra.NoArgs}
	format := outputFlags(cmd, formatWide, formatName)
	flags.addNamespaces(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		all, err := flags.fleet()
		if err != nil {
			return err
		}
		records, err := all.Tokens(cmd.Context(), flags.wideScope())
		if err != nil {
			return err
		}
		// A team that may not read the plane's namespace still sees its tokens, less this one check.
		plane, _ := authority.ReadAdvertisement(cmd.Context(), all.Cluster, flags.planeNamespace)
		planeRoots := plane.Roots()
		tokens, rows := []listedToken{}, [][]string{{"TOKEN", "GROUP", "STATE", "USED", "EXPIRES", "EPHEMERAL", "RANGES"}}
		for _, record := range records {
			t := listToken(&record, token.StateUnder(&record, planeRoots, time.Now()))
			tokens = append(tokens, t)
			rows = append(rows, []string{t.Namespace + "/" + t.ID, t.Group, string(t.State),
				fmt.Sprintf("%d/%d", t.Used, t.Uses), t.ExpiresAt.Format(time.RFC3339),
				strconv.FormatBool(t.Ephemeral), strings.Join(t.AllowedRanges, " ")})
		}
		switch {
		case format.isData():
			return printData(format, cmd.OutOrStdout(), tokens)
		case len(tokens) == 0:
			cmd.Println(asCalled(cmd, "There are no tokens. Make one with `onboarding-plane token create NAMESPACE/GROUP`."))
			return nil
		case format.format != formatWide:
			for i := range rows {
				rows[i] = rows[i][:5]
			}
		}
		format.printList(terminal.NewScreen(cmd.OutOrStdout()), rows)
		for _, t := range tokens {
			if t.Problem != "" {
				terminal.NewScreen(cmd.ErrOrStderr()).Line("Warning: ", "token "+t.Namespace+"/"+t.ID+": "+t.Problem)
			}
		}
		return nil
	}
	return cmd
}

func newTokenRevokeCommand(flags *clusterFlags) *cobra.Command {
	cmd := &cobra.Command{
		ValidArgsFunction: onlyFirst(flags.completeNames(tokenNames)),
		Use:               "revoke [NAMESPACE/]ID",
		Short:             "Stop a token from enrolling more hosts",
		Long:              "Stop a token from enrolling more hosts. Those that it has enrolled stay until they are evicted.",
		Example:           "  onboarding-plane token revoke shop/k3x7q2mwzd",
		Args:              oneArgument,
		RunE: func(cmd *cobra.Command, args []string) error {
			// A whole token is a secret, which an error must not repeat. No name has an underscore, and the token of a short line has three slashes.
			// A damaged token is still long, so a name of that length must come with its namespace.
			if slashes := strings.Count(args[0], "/"); strings.Contains(args[0], "_") || slashes > 1 || slashes == 0 && len(args[0]) > 100 {
				return exitError{code: 2, err: fmt.Errorf("name the token as NAMESPACE/ID, from `%s list`", cmd.Parent().CommandPath())}
			}
			name, err := flags.parseName(args[0], "ID", flags.scope())
			if err != nil {
				return err
			}
			cluster, err := flags.client()
			if err != nil {
				return err
			}
			if err := token.Revoke(cmd.Context(), cluster, name); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Revoked %s.\n", name)
			return nil
		},
	}
	flags.addNamespace(cmd)
	return cmd
}
