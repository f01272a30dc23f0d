package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/agent"
	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/preflight"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/terminal"
)

func newPreflightCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "preflight", Short: "Say what joining would do to this host", Example: "  sudo onboarding-agent preflight", Args: cobra.NoArgs,
		Long: "Report what transparent capture would affect on this host: its listening ports, NFS mounts, Docker, firewall and connection tracking. " +
			"It changes nothing and needs no token. It exits 1 if something would keep the sidecar from working.",
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = withOptions(func(cmd *cobra.Command, options agent.Options) error {
		settings, err := config.LoadAgent(options.Sources)
		if err != nil {
			return err
		}
		// Only root can read the identity, but to be refused shows that there is one.
		identity, err := options.Dir.Identity()
		report := lookAhead(cmd.Context(), options.Dir, settings, identity.Enrollment != nil || errors.Is(err, fs.ErrPermission))
		if !*asJSON {
			printPreflight(terminal.NewScreen(cmd.OutOrStdout()), report)
		} else if err := terminal.PrintJSON(cmd.OutOrStdout(), report); err != nil {
			return err
		}
		if !report.Ready {
			return errVerdict
		}
		return nil
	})
	return cmd
}

func lookAhead(ctx context.Context, dir state.Dir, settings config.Agent, joined bool) preflight.Report {
	return preflight.Judge(preflight.Gather(ctx), preflight.Plan{Settings: settings, Joined: joined, VersionsDir: dir.Versions()})
}

func printPreflight(s terminal.Screen, report preflight.Report) {
	printFacts(s, report.Facts)
	s.Gap()
	printFindings(s, report)
	s.Gap()
	if report.Ready {
		s.Line("", "Nothing was found that would keep the sidecar from working.")
	} else {
		s.Line("", "The sidecar would not work here until each problem is fixed.")
	}
}

func printFacts(s terminal.Screen, facts preflight.Facts) {
	list := func(label string, items ...string) {
		if len(items) == 0 {
			items = []string{"none"}
		}
		for _, item := range items {
			s.Line(fmt.Sprintf("%-11s", label), item)
			label = ""
		}
	}
	var listeners, mounts []string
	for _, l := range facts.Listeners {
		listeners = append(listeners, l.String())
	}
	for _, mount := range facts.NFSMounts {
		mounts = append(mounts, fmt.Sprintf("%s from %s", mount.Path, mount.Server))
	}
	filters := strings.Join(facts.Firewall.Filters, ", ")
	if !facts.Root || facts.Firewall.Error != "" {
		filters = "unknown"
	}
	tracking := "not in use; capture turns it on"
	if c := facts.Conntrack; c.Entries > 0 {
		tracking = fmt.Sprintf("%d of %d entries in use", c.Entries, c.Limit)
	}
	list("Listening", listeners...)
	list("NFS", mounts...)
	list("Docker", map[bool]string{true: "running", false: "not running"}[facts.Docker])
	list("Firewall", cmp.Or(filters, "none"))
	list("Conntrack", tracking)
	list("fapolicyd", map[bool]string{true: "enforcing", false: "not enforcing"}[facts.Fapolicyd])
	list("glibc", cmp.Or(facts.Glibc, "not found"))
	list("systemd", cmp.Or(facts.Systemd, "not running"))
}

func printFindings(s terminal.Screen, report preflight.Report) {
	show := func(label string, findings []preflight.Finding) {
		for _, finding := range findings {
			s.Field(label, finding.Message)
			s.Field("  Fix", finding.Fix)
		}
	}
	show("Problem", report.Problems)
	show("Warning", report.Warnings)
	s.Field("Docs", installedDocs+preflight.Docs)
}
