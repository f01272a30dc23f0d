package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/fleet"
	"mesh.internal/onboarding/terminal"
)

// actionCommands returns the commands that each do one thing to hosts.
func actionCommands(flags *clusterFlags) []*cobra.Command {
	return []*cobra.Command{
		newCordonCommand(flags), newUncordonCommand(flags), newEvictCommand(flags), newReadmitCommand(flags),
		newForgetCommand(flags), newRestartCommand(flags), newLabelCommand(flags),
	}
}

// newActionCommand returns a command that needs no more than its verb. Before it acts, it prints what warn returns.
func newActionCommand(flags *clusterFlags, cmd *cobra.Command, verb onboarding.Verb, done string, warn func(context.Context, fleet.Fleet, []fleet.Host) []string) *cobra.Command {
	cmd.Use = string(verb) + " [NAMESPACE/]HOST..."
	cmd.Example = fmt.Sprintf("  onboarding-plane %s shop/ledger-token-vm1-4f9a2c\n  onboarding-plane %[1]s --group shop/ledger --reason 'patch night'\n  onboarding-plane %[1]s -n shop -l zone=b --dry-run", verb)
	acting := addAction(flags, cmd, verb, done)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		namespace := flags.wideScope()
		if verb == onboarding.VerbRestart {
			namespace = flags.scope()
		}
		all, hosts, err := acting.choose(cmd.Context(), names, namespace)
		if err != nil {
			return err
		}
		if warn != nil {
			for _, warning := range warn(cmd.Context(), all, hosts) {
				defer terminal.NewScreen(cmd.ErrOrStderr()).Line("Warning: ", asCalled(cmd, warning))
			}
		}
		return acting.run(cmd, all, hosts)
	}
	return cmd
}

func newCordonCommand(flags *clusterFlags) *cobra.Command {
	return newActionCommand(flags, &cobra.Command{
		Short: "Take hosts out of rotation",
		Long:  "Take hosts out of rotation. One host goes at once. Several keep to their group's disruption budget, so each waits until an earlier one is uncordoned.",
	}, onboarding.VerbCordon, "is out of rotation", func(ctx context.Context, all fleet.Fleet, hosts []fleet.Host) []string {
		if len(hosts) > 1 {
			return nil
		}
		return outageWarnings(ctx, all, hosts, "cordoned")
	})
}

func outageWarnings(ctx context.Context, all fleet.Fleet, hosts []fleet.Host, state string) (warnings []string) {
	for _, group := range all.GroupsServedOnlyBy(ctx, hosts) {
		warnings = append(warnings, fmt.Sprintf("no other host of %s is serving, so the group gets no traffic while its hosts are %s.", group, state))
	}
	return warnings
}

func newUncordonCommand(flags *clusterFlags) *cobra.Command {
	return newActionCommand(flags, &cobra.Command{Short: "Put hosts back in rotation"}, onboarding.VerbUncordon, "gets traffic", nil)
}

func newEvictCommand(flags *clusterFlags) *cobra.Command {
	return newActionCommand(flags, &cobra.Command{
		Short: "Remove hosts from the mesh, and keep them out",
		Long:  "Remove hosts from the mesh, and keep them out. They all go at once, whatever the disruption budget.",
	}, onboarding.VerbEvict, "is removed", func(ctx context.Context, all fleet.Fleet, hosts []fleet.Host) []string {
		warnings := outageWarnings(ctx, all, hosts, "evicted")
		for _, token := range all.UsableTokens(ctx, hosts) {
			warnings = append(warnings, fmt.Sprintf("join token %s/%s can enroll %d more host(s) until %s, and an evicted host may still hold it; to stop that, run `onboarding-plane token revoke %[1]s/%s`.",
				token.Namespace, token.Name, token.Spec.Uses-token.Status.Used, token.Spec.ExpiresAt.UTC().Format(time.RFC3339)))
		}
		return warnings
	})
}

func newReadmitCommand(flags *clusterFlags) *cobra.Command {
	return newActionCommand(flags, &cobra.Command{Short: "Let evicted hosts return"}, onboarding.VerbReadmit, "gets traffic", nil)
}

func newRestartCommand(flags *clusterFlags) *cobra.Command {
	return newActionCommand(flags, &cobra.Command{
		Short: "Replace hosts' sidecars with new ones",
		Long: "Replace hosts' sidecars, each in its turn within the group's disruption budget. A new sidecar starts beside the old one, " +
			"which stays if the new one fails. The agent and the application keep running.",
	}, onboarding.VerbRestart, "has a new sidecar", nil)
}

func newLabelCommand(flags *clusterFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use: "label [NAMESPACE/]HOST... KEY=VALUE... KEY-...", Short: "Set or remove labels of hosts",
		Long: "Set or remove labels of hosts. A label lasts, wins over the host's own, and is on the WorkloadEntry at once, also while the host is down. " +
			"The sidecar is then replaced in the host's turn, so that policies which select by the label apply to it.",
		Example: "  onboarding-plane label shop/pg-token-vm1-4f9a2c role=primary --overwrite\n  onboarding-plane label -n shop -l role=primary role-",
	}
	acting := addAction(flags, cmd, onboarding.VerbLabel, "has the labels")
	cmd.Flags().BoolVar(&acting.action.Force, "overwrite", false, "change a label that has another value")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		names, err := parseLabels(args, &acting.action)
		if err != nil {
			return err
		}
		all, hosts, err := acting.choose(cmd.Context(), names, flags.scope())
		if err != nil {
			return err
		}
		return acting.run(cmd, all, hosts)
	}
	return cmd
}

// parseLabels puts the changes among some arguments in an action, and returns the rest. No host's name ends in a dash.
func parseLabels(args []string, action *onboarding.Action) (names []string, err error) {
	const maxChanges = 64
	action.Labels = map[string]string{}
	changed := map[string]bool{}
	for _, arg := range args {
		key, value, sets := strings.Cut(arg, "=")
		switch {
		case sets:
			action.Labels[key] = value
		case strings.HasSuffix(arg, "-"):
			key = strings.TrimSuffix(arg, "-")
			action.RemoveLabels = append(action.RemoveLabels, key)
		default:
			names = append(names, arg)
			continue
		}
		if changed[key] {
			return nil, terminal.Usagef("label %.100q is changed twice; keep one", key)
		}
		changed[key] = true
	}
	if len(changed) == 0 || len(changed) > maxChanges {
		return nil, terminal.Usagef("give from 1 to %d changes, each as KEY=VALUE to set a label or KEY- to remove one", maxChanges)
	}
	return names, nil
}

func newForgetCommand(flags *clusterFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use: "forget [NAMESPACE/]HOST...", Short: "Delete hosts' enrollments, so that they can join with a new key",
		Long:    "Delete hosts' enrollments, so that they can join with a new key. With --state absent, delete those of all hosts that are gone, unless they are cordoned or evicted.",
		Example: "  onboarding-plane forget shop/ledger-token-vm1-4f9a2c\n  onboarding-plane forget --state absent --older-than 30d --group shop/ledger",
	}
	var olderThan time.Duration
	acting := addAction(flags, cmd, onboarding.VerbForget, "is gone")
	cmd.Flags().BoolVar(&acting.action.Force, "force", false, "even if a host is connected or gets traffic")
	state := cmd.Flags().String("state", "", "every host in this `state`, which must be absent")
	durationFlag(cmd, &olderThan, "older-than", 0, "with --state: only hosts that have been absent for this long, such as 30d")
	completeFlag(cmd, "state", completeWords(fleet.Absent))
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		switch aged := cmd.Flags().Changed("older-than"); {
		case *state == "" && !aged:
			all, hosts, err := acting.choose(cmd.Context(), names, flags.wideScope())
			if err != nil {
				return err
			}
			return acting.run(cmd, all, hosts)
		case len(names) > 0, *state == "":
			return terminal.Usagef("name hosts, or else give both --state absent and --older-than")
		case *state != string(fleet.Absent):
			return terminal.Usagef("--state is %.40q; only absent hosts can be forgotten by their state", *state)
		case !aged || olderThan < 0:
			return terminal.Usagef("a host that is rebooting is absent too, so give --older-than, such as 24h, or 0 for all")
		}
		return forgetAbsent(cmd, acting, olderThan)
	}
	return cmd
}

func forgetAbsent(cmd *cobra.Command, acting *actionFlags, olderThan time.Duration) error {
	chosen, err := acting.selection(nil, acting.cluster.wideScope())
	if err != nil {
		return err
	}
	all, err := acting.cluster.fleet()
	if err != nil {
		return err
	}
	// A host that returns meanwhile is kept.
	chosen.State, chosen.AbsentFor, acting.action.Force = fleet.Absent, olderThan, false
	hosts, err := all.Select(cmd.Context(), chosen)
	if err == nil && len(hosts) == 0 {
		fmt.Fprintf(cmd.OutOrStdout(), "No host has been absent for %s.\n", olderThan)
	}
	if err != nil || len(hosts) == 0 {
		return err
	}
	return acting.run(cmd, all, hosts)
}
