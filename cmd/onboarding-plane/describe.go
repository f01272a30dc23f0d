package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/plane/fleet"
	"mesh.internal/onboarding/terminal"
)

func newDescribeCommand(flags *clusterFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "describe [NAMESPACE/]HOST",
		Short:             "Say whether a host is serving, and why not",
		Long:              "Say whether a host is serving, and why not. HOST may also be its address, its hostname or its ECS task's id. Exits with 1 unless it is serving.",
		Example:           "  onboarding-plane describe shop/ledger-token-vm1-4f9a2c\n  onboarding-plane describe 10.0.3.17",
		Args:              oneArgument,
		ValidArgsFunction: onlyFirst(flags.completeNames(hostNames)),
	}
	format := outputFlags(cmd)
	flags.addNamespaces(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		all, host, err := findHost(cmd, flags, args[0], flags.wideScope())
		if err != nil {
			return err
		}
		description, err := all.Describe(cmd.Context(), host)
		switch {
		case err != nil:
		case format.isData():
			err = printData(format, cmd.OutOrStdout(), description)
		default:
			printDescription(cmd, description)
		}
		if err == nil && host.State != fleet.Serving {
			return exitError{code: 1}
		}
		return err
	}
	return cmd
}

func printDescription(cmd *cobra.Command, d fleet.Description) {
	s := terminal.NewScreen(cmd.OutOrStdout())
	s.Line("", asCalled(cmd, d.Verdict()))
	identity := fmt.Sprintf("%s, enrolled %s ago", strings.TrimSpace(d.Identity+" "+d.Token), age(d.Enrolled))
	if d.Enrollment != "" {
		identity += " as " + d.Enrollment
	}
	rows := [][]string{
		{"  Host", d.FullName()},
		{"  Group", d.Group},
		{"  Identity", identity},
		{"  ECS task", d.Task.String()},
		{"  Service account", d.ServiceAccount},
		{"  Labels", strings.Join(d.OwnLabels(), " ")},
		{"  Hostname", d.Hostname},
		{"  Workload", d.Workload},
		{"  Host ports", strings.Join(d.HostPortPairs(), " ")},
		{"  Address", cmp.Or(d.Address, d.LastAddress)},
		{"  Locality", d.Locality},
		{"  Link to", d.ConnectedTo},
		{"  Agent", d.AgentVersion},
		{"  Sidecar", d.SidecarVersion},
		{"  Revision", d.Revision},
		{"  Mesh roots", short(d.MeshRoots...)},
		{"  Plane roots", short(d.PlaneRoots...)},
	}
	add := func(label, text string) {
		if text != "" {
			rows = append(rows, []string{"  " + label, asCalled(cmd, text)})
		}
	}
	add("Last seen", lastSeen(d.Host))
	add("Draining", draining(d.Draining, int64(d.DrainingConnections)))
	add("Envoy rejects", d.RejectedConfig)
	for _, warning := range d.Warnings {
		add("Warning", warning)
	}
	for _, event := range d.Events {
		add("Event", fmt.Sprintf("%s ago, %s: %s", age(event.Time), event.Reason, event.Message))
	}
	if d.ConnectedTo != "" {
		add("More", "`onboarding-plane doctor "+d.FullName()+"` has the host's own checks, and when its certificate expires")
	}
	s.Table(rows)
}
