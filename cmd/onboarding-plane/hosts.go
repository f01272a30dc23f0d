package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/plane/fleet"
	"mesh.internal/onboarding/terminal"
)

func newHostsCommand(flags *clusterFlags) *cobra.Command {
	var filter fleet.Filter
	var watching, roots, summary bool
	cmd := &cobra.Command{
		Use:     "hosts [[NAMESPACE/]HOST...]",
		Short:   "List the enrolled hosts",
		Example: "  onboarding-plane hosts --group shop/ledger --state withdrawn --watch\n  onboarding-plane hosts -l role=primary -o wide",
	}
	format, selecting := outputFlags(cmd, formatWide, formatName), addSelection(flags, cmd)
	cmd.Flags().StringVar((*string)(&filter.State), "state", "", fmt.Sprintf("only this `state`, one of %s", fleet.States()))
	cmd.Flags().StringVar(&filter.Version, "version", "", "only this `version` of the sidecar")
	cmd.Flags().StringVar(&filter.AgentVersion, "agent-version", "", "only this `version` of the agent")
	cmd.Flags().BoolVar(&roots, "roots", false, "show the roots that each host holds")
	cmd.Flags().BoolVar(&summary, "summary", false, "show only how many hosts each group has in each state")
	cmd.Flags().BoolVarP(&watching, "watch", "w", false, "print the list again whenever it changes")
	completeFlag(cmd, "state", completeWords(fleet.States()...))
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		chosen, err := selecting.selection(names, flags.wideScope())
		switch {
		case err != nil:
			return err
		case filter.State != "" && !slices.Contains(fleet.States(), filter.State):
			return terminal.Usagef("--state is %q; use one of %s", filter.State, fleet.States())
		case len(names) > 0 && filter.State != "" || len(names) > 0 && filter.Version+filter.AgentVersion != "":
			return terminal.Usagef("name hosts, or filter them, but not both")
		}
		chosen.State, chosen.Version, chosen.AgentVersion = filter.State, filter.Version, filter.AgentVersion
		all, err := flags.fleet()
		if err != nil {
			return err
		}
		return watch(cmd.Context(), cmd.OutOrStdout(), func(s terminal.Screen) (bool, error) {
			hosts, err := all.Select(cmd.Context(), chosen)
			switch {
			case err != nil:
			case format.isData():
				err = printData(format, s, hosts)
			case len(hosts) == 0 && format.format != formatName:
				s.Line("", fmt.Sprintf("N%s. If you expected one, check the filters, -n, and that --plane-namespace %s is the plane's.",
					noMatch(chosen)[1:], flags.planeNamespace))
			case summary:
				s.Table(summaryRows(hosts))
			default:
				format.printList(s, hostRows(hosts, roots, format.format == formatWide))
				// A script that counts lines must not get these.
				if terminal.IsTerminal(cmd.OutOrStdout()) && format.format != formatName {
					s.Gap()
					s.Line("", totals(hosts))
				}
			}
			return !watching, err
		})
	}
	return cmd
}

func hostRows(hosts []fleet.Host, roots, wide bool) [][]string {
	rows := [][]string{{"HOST", "STATE", "ADDRESS", "SIDECAR", "REASON"}}
	if roots {
		rows[0] = []string{"HOST", "STATE", "MESH ROOTS", "CERTIFICATE FROM", "PLANE ROOTS"}
	}
	if wide {
		rows[0] = append(rows[0], "AGE", "LAST SEEN", "AGENT", "HOSTNAME", "LOCALITY", "LABELS")
	}
	for _, h := range hosts {
		row := []string{h.FullName(), string(h.State), cmp.Or(h.Address, h.LastAddress), h.SidecarVersion, h.Cause()}
		if roots {
			row = append(row[:2], short(h.MeshRoots...), short(h.CertificateRoot), short(h.PlaneRoots...))
		}
		if wide {
			row = append(row, age(h.Enrolled), lastSeen(h), h.AgentVersion, h.Hostname, h.Locality, strings.Join(h.OwnLabels(), " "))
		}
		rows = append(rows, row)
	}
	return rows
}

// lastSeen is empty for a host that is connected, or that no replica saw go.
func lastSeen(h fleet.Host) string {
	if h.LastSeen.IsZero() {
		return ""
	}
	return age(h.LastSeen) + " ago"
}

func summaryRows(hosts []fleet.Host) [][]string {
	groups := map[string]map[fleet.State]int{}
	for _, h := range hosts {
		name := h.Namespace + "/" + h.Group
		if groups[name] == nil {
			groups[name] = map[fleet.State]int{}
		}
		groups[name][h.State]++
	}
	rows := [][]string{{"GROUP"}}
	for _, state := range fleet.States() {
		rows[0] = append(rows[0], strings.ToUpper(string(state)))
	}
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		row := []string{name}
		for _, state := range fleet.States() {
			row = append(row, strconv.Itoa(groups[name][state]))
		}
		rows = append(rows, row)
	}
	return rows
}

func totals(hosts []fleet.Host) string {
	counts := map[fleet.State]int{}
	for _, h := range hosts {
		counts[h.State]++
	}
	var parts []string
	for _, state := range fleet.States() {
		if counts[state] > 0 {
			parts = append(parts, fmt.Sprint(counts[state], " ", state))
		}
	}
	return strings.Join(parts, ", ") + "."
}
