package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/fleet"
	"mesh.internal/onboarding/terminal"
)

const maxReason = 256

// actionFlags are those of every command that does something to hosts.
type actionFlags struct {
	*selectionFlags
	action  onboarding.Action
	wait    bool
	timeout time.Duration
	// done is what --wait says of a host on which the action has had its effect.
	done string
}

func addAction(cluster *clusterFlags, cmd *cobra.Command, verb onboarding.Verb, done string) *actionFlags {
	a := &actionFlags{selectionFlags: addSelection(cluster, cmd), action: onboarding.Action{Verb: verb}, done: done}
	cmd.Flags().StringVar(&a.action.Reason, "reason", "", "`text` that says why, for the audit log and the host's events")
	// A label must suit each workload's own group.
	if verb != onboarding.VerbLabel {
		cmd.Flags().BoolVar(&a.action.WholeHost, "whole-host", false, "also every other workload of the same machine, which takes rights in their namespaces")
	}
	cmd.Flags().BoolFunc("dry-run", "only say what would happen", func(value string) error {
		// These are kubectl's words.
		a.action.DryRun = slices.Contains([]string{"true", "client", "server"}, value)
		if !a.action.DryRun && value != "false" && value != "none" {
			return errors.New("give --dry-run alone")
		}
		return nil
	})
	cmd.Flags().BoolVar(&a.wait, "wait", verb == onboarding.VerbRestart, "wait until each host "+done+", and show the progress")
	durationFlag(cmd, &a.timeout, "timeout", 30*time.Minute, "longest wait, or 0 for ever; the action goes on after it")
	// A variable that a script has not set must not widen the action to more hosts.
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		for _, name := range []string{"group", "selector", "namespace"} {
			if flag := cmd.Flags().Lookup(name); flag.Changed && flag.Value.String() == "" {
				return terminal.Usagef("--%s is empty; give it a value, or leave it out", name)
			}
		}
		return nil
	}
	return a
}

// choose returns the hosts that the arguments or the flags name. A bare name is looked for in a namespace, or with "" in all.
func (a *actionFlags) choose(ctx context.Context, names []string, namespace string) (all fleet.Fleet, hosts []fleet.Host, err error) {
	if len(names) == 0 && !a.given() {
		return all, nil, terminal.Usagef("name one or more hosts as [NAMESPACE/]HOST, or else give --group or -l")
	}
	// A group or a selector reaches into other namespaces only with -A.
	if len(names) == 0 {
		namespace = a.cluster.scope()
	}
	chosen, err := a.selection(names, namespace)
	if err != nil {
		return all, nil, err
	}
	if all, err = a.cluster.fleet(); err != nil {
		return all, nil, err
	}
	if hosts, err = all.Select(ctx, chosen); err == nil && len(hosts) == 0 {
		err = errors.New(noMatch(chosen) + "; see `onboarding-plane hosts -o wide`, or pass -n or -A")
	}
	return all, hosts, err
}

// run acts on hosts with a line for each, and waits if it was asked to. It fails if the action failed on any.
func (a *actionFlags) run(cmd *cobra.Command, all fleet.Fleet, hosts []fleet.Host) error {
	if utf8.RuneCountInString(a.action.Reason) > maxReason {
		return terminal.Usagef("--reason is too long; the limit is %d characters", maxReason)
	}
	action, s := fleet.NewAction(a.action, len(hosts)), terminal.NewScreen(cmd.OutOrStdout())
	var accepted []fleet.Host
	var failures []error
	if action.Verb == onboarding.VerbEvict && !action.WholeHost && slices.ContainsFunc(hosts, func(h fleet.Host) bool { return h.Workload != "" }) {
		defer terminal.NewScreen(cmd.ErrOrStderr()).Line("Warning: ",
			"a workload's machine keeps its key, and any other workloads; if the machine is compromised, pass --whole-host.")
	}
	err := all.Act(cmd.Context(), hosts, action, func(host fleet.Host, result onboarding.Result) {
		if result.Error != "" {
			failures = append(failures, failureOn(host, result.Error))
			return
		}
		accepted = append(accepted, host)
		if action.DryRun {
			result.Outcome += " (dry run)"
		}
		s.Line("", host.FullName()+" "+asCalled(cmd, result.Outcome))
	})
	if err == nil && a.wait && !action.DryRun && len(accepted) > 0 {
		err = a.await(cmd, all, accepted, action)
	}
	return errors.Join(append(failures, err)...)
}

func (a *actionFlags) await(cmd *cobra.Command, all fleet.Fleet, hosts []fleet.Host, action onboarding.Action) error {
	ctx, s := cmd.Context(), terminal.NewScreen(cmd.OutOrStdout())
	if a.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, a.timeout, fmt.Errorf("gave up after %s", a.timeout))
		defer cancel()
	}
	var failures []error
	over := 0
	waiting, err := all.Await(ctx, hosts, action, func(host fleet.Host, failure error) {
		outcome := a.done + "."
		over++
		if failure != nil {
			outcome, failures = "has failed.", append(failures, failureOn(host, failure.Error()))
		}
		s.Line(fmt.Sprintf("[%d/%d] ", over, len(hosts)), host.FullName()+" "+outcome)
	})
	switch {
	case err != nil:
		err = fmt.Errorf("%w; the %s goes on for %d host(s), and `onboarding-plane describe %s` says what one waits for",
			err, action.Verb, len(waiting), waiting[0].FullName())
	case action.Verb == onboarding.VerbCordon:
		if err = all.AwaitCallers(ctx, hosts[0].Namespace); err == nil {
			s.Line("", "Callers have had time to hear of it.")
		}
	}
	return errors.Join(append(failures, err)...)
}

func failureOn(host fleet.Host, message string) error {
	if strings.Contains(message, host.FullName()) {
		return errors.New(message)
	}
	return errors.New(host.FullName() + ": " + message)
}
