package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/plane/fleet"
)

func newDescribeCommand(flags *clusterFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "describe [NAMESPACE/]HOST",
		Short:   "Say whether a host is serving, and why not",
		Long:    "Say whether a host is serving, and why not. Exits with 1 unless it is.",
		Example: "  onboarding-plane describe shop/ledger-token-vm1-4f9a2c",
		Args:    oneArgument,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		all, err := flags.fleet()
		if err != nil {
			return err
		}
		host, err := all.Describe(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			err = printJSON(cmd.OutOrStdout(), host)
		} else {
			err = printDescription(cmd.OutOrStdout(), host)
		}
		if err == nil && host.State != fleet.Serving {
			return exitError{code: 1}
		}
		return err
	}
	return cmd
}

func hostVerdict(h fleet.Host) string {
	switch {
	case h.State == fleet.Serving && h.RejectedConfig != "":
		return "Serving, but Envoy rejects its configuration, so new routes and policies may not apply"
	case h.State == fleet.Serving:
		return "Serving"
	case h.State == fleet.Evicted:
		return "Evicted: undo that with `onboarding-plane readmit`"
	case h.State == fleet.Disconnected && h.Healthy:
		return "Disconnected: the host still gets traffic, but has no link to the plane"
	case h.Reason == "":
		return "Absent: the host is enrolled, but its agent is stopped or cannot reach the plane"
	}
	return strings.TrimSuffix("Not serving ("+h.Reason+"): "+h.Message, ": ")
}

func printDescription(out io.Writer, d fleet.Description) error {
	fmt.Fprintln(out, inert(hostVerdict(d.Host)))
	rows := [][]string{
		{"  Host", d.Namespace + "/" + d.Name},
		{"  Group", d.Group},
		{"  Identity", fmt.Sprintf("%s, enrolled %s ago as %s", d.Identity, age(d.Enrolled), d.Enrollment)},
		{"  Address", d.Address},
		{"  Link to", d.ConnectedTo},
		{"  Agent", d.AgentVersion},
		{"  Sidecar", d.SidecarVersion},
		{"  Revision", d.Revision},
		{"  Draining", draining(d.Draining, int64(d.DrainingConnections))},
		{"  Mesh roots", short(d.MeshRoots...)},
		{"  Plane roots", short(d.PlaneRoots...)},
	}
	if d.RejectedConfig != "" {
		rows = append(rows, []string{"  Envoy rejects", d.RejectedConfig})
	}
	for _, warning := range d.Warnings {
		rows = append(rows, []string{"  Warning", warning})
	}
	for _, event := range d.Events {
		rows = append(rows, []string{"  Event", fmt.Sprintf("%s ago, %s: %s", age(event.Time), event.Reason, event.Message)})
	}
	return printTable(out, rows)
}
