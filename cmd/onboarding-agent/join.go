package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/agent"
	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/link"
	"mesh.internal/onboarding/agent/service"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/api/jointoken"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/terminal"
)

func newJoinCommand() *cobra.Command {
	var wanted goal
	var adding workloadFlags
	cmd := &cobra.Command{
		Use:   "join [TOKEN]",
		Short: "Join the mesh, and show each step",
		Long: "Show the warnings of preflight, save the token and the proxy variables, start the service, and show each step until the host serves. " +
			"The token can also be in --join-token-file, in ONBOARDING_JOIN_TOKEN or on standard input. With none, the config files are used. " +
			"With --workload, add one of several workloads, each with a network namespace and an identity of its own.",
		Example: "  sudo onboarding-agent join < token\n  sudo onboarding-agent join --workload ledger --unit ledger.service --host-port http=18080 < token",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			options, err := optionsOf(cmd)
			switch {
			case err != nil:
				return err
			case os.Geteuid() != 0:
				return errors.New("joining needs root; run it again with sudo")
			case !service.Installed() || options.Dir != state.DefaultDir:
				return errors.New("join sets up the packaged service, which needs systemd and the default --state-dir; elsewhere, use `onboarding-agent run`")
			}
			for _, flag := range []string{"onboarding-config", "agent-config", "root-certs-file", "workloads-dir"} {
				if cmd.Flags().Changed(flag) {
					return fmt.Errorf("the service would not read --%s; put that file at %s", flag, cmd.Flag(flag).DefValue)
				}
			}
			sources := config.Sources{JoinTokenFile: options.Sources.JoinTokenFile, JoinTokenText: options.Sources.JoinTokenText}
			if len(args) == 1 && args[0] != "-" {
				sources = config.Sources{JoinTokenText: args[0]}
			} else if sources.JoinTokenText == "" && !cmd.Flags().Changed("join-token-file") {
				sources.JoinTokenText = pipedText(len(args) == 1)
			}
			if options.Workload != "" {
				return adding.join(cmd, options, sources, wanted)
			}
			if err := adding.checkUnused(cmd); err != nil {
				return err
			}
			return join(cmd, options, sources, wanted)
		},
	}
	wanted.addTo(cmd)
	adding.addTo(cmd)
	return cmd
}

// pipedText returns standard input, but waits on a terminal only if asked to.
func pipedText(asked bool) string {
	if info, err := os.Stdin.Stat(); !asked && (err != nil || info.Mode()&os.ModeCharDevice != 0) {
		return ""
	}
	text, _ := io.ReadAll(io.LimitReader(os.Stdin, 1<<20))
	return string(text)
}

func join(cmd *cobra.Command, options agent.Options, sources config.Sources, wanted goal) error {
	ctx, client, out := cmd.Context(), options.Client(), terminal.NewScreen(cmd.OutOrStdout())
	identity, err := options.Dir.Identity()
	if err != nil {
		return err
	}
	if len(agent.Load(options).Workloads) > 0 {
		return errors.New("this host has several workloads, so it cannot join as a whole; add --workload and --unit, or run `onboarding-agent leave` first")
	}
	enrollment := identity.Enrollment
	settings, err := identity.Config(sources)
	if err != nil {
		return err
	}
	if enrollment != nil && enrollment.Group != settings.Onboarding.Group {
		return fmt.Errorf("this host has joined %s; to move it to %s, run `onboarding-agent leave` first", enrollment.Group, settings.Onboarding.Group)
	}
	// A host that the plane has forgotten, or no longer trusts, does need the new token.
	if status, _ := client.Status(ctx); enrollment != nil && status.Link.Reason != "NOT_ENROLLED" && status.Link.Reason != string(link.UntrustedPlane) {
		out.Line("", fmt.Sprintf("This host has already joined %s as %s.", enrollment.Group, enrollment.Host))
		return service.Start(ctx)
	}
	// The group's mode is not known yet, and not every mode captures. So nothing here stops the join.
	if report := lookAhead(ctx, options.Dir, settings.Agent, enrollment != nil); len(report.Problems)+len(report.Warnings) > 0 {
		out.Line("", "If the group uses transparent capture, which is the default:")
		printFindings(out, report)
		out.Gap()
	}
	token, err := tokenText(settings.Token)
	if err == nil {
		err = service.Configure(ctx, token)
	}
	if err != nil {
		return err
	}
	return showSteps(cmd, client, wanted, func(control.Status) bool { return false })
}

// tokenText is empty for no token.
func tokenText(token *onboardingv1.JoinToken) (string, error) {
	if token == nil {
		return "", nil
	}
	return jointoken.Format(token)
}

// showSteps shows each step of a join until the goal is reached, or until something needs a person or giveUp is true.
func showSteps(cmd *cobra.Command, client control.Client, wanted goal, giveUp func(control.Status) bool) error {
	out, shown := terminal.NewScreen(cmd.OutOrStdout()), map[string]bool{}
	err := wanted.await(cmd.Context(), client, func(status control.Status) bool {
		for _, result := range status.Checks {
			slow := result.Name == check.SidecarBinary || result.Name == check.Identity || strings.Contains(result.Message, onboardingv1.StillFetching)
			line := fmt.Sprint(result.Name, result.State, slow)
			if (result.State == check.OK || result.State == check.Broken || result.State == check.Waiting && slow) &&
				result.Name != check.Host && !shown[line] {
				shown[line] = true
				out.Check(result.Shared())
			}
		}
		// The rest may mend by itself.
		return giveUp(status) || status.Check == check.Config || status.Link.Reason != "" &&
			status.Link.Reason != string(link.Unreachable) && status.Link.Reason != "UNAVAILABLE"
	})
	switch {
	case err != nil:
	case wanted.what == "sidecar":
		out.Line("The sidecar is ready.", "")
	default:
		out.Line("Serving.", "")
	}
	return err
}
